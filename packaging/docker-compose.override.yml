# Puts Beckon in the place of XMR. It goes beside Xibo's docker-compose.yml.
services:
  cms-xmr:
    image: beckon
    build:
      context: /path/to/beckon
      dockerfile: packaging/Dockerfile
    environment:
      # These two ports are not published, and only the CMS's container may send to them.
      BECKON_CMS_ZMQ: "*:50001"
      BECKON_CMS_HTTP: "*:8081"
      BECKON_CMS_ALLOW: "cms-web"
      # The dashboard. Docker cannot publish a port that listens on the container's own loopback.
      BECKON_ADMIN: "*:8082"
    ports:
      - "127.0.0.1:8082:8082"
    volumes:
      - beckon:/var/lib/beckon

volumes:
  beckon:
