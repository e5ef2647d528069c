import org.zeromq.ZMQ;

/** A ZMTP 2.0 subscriber that prints each message's frames. Usage: OldSubscriber URL CHANNEL */
public class OldSubscriber {
    public static void main(String[] arguments) {
        ZMQ.Socket socket = ZMQ.context(1).socket(ZMQ.SUB);
        socket.subscribe(arguments[1].getBytes());
        socket.subscribe("H".getBytes());
        socket.connect(arguments[0]);
        while (true) {
            String frame = socket.recvStr();
            System.out.print("[" + frame + "]" + (socket.hasReceiveMore() ? "" : "\n"));
        }
    }
}
