// Preloaded into a program, it counts each sync in $SLOW_DISK/syncs, slows it, and holds it while $SLOW_DISK/hung exists.
// While $SLOW_DISK/failing exists, each sync fails, although what was written can still be read.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SYNC_MICROSECONDS = 20000 };

int fsync(int file) {
    int folder = open(getenv("SLOW_DISK"), O_DIRECTORY);
    int syncs = openat(folder, "syncs", O_WRONLY | O_APPEND);
    if (write(syncs, ".", 1) != 1) {
        abort();
    }
    close(syncs);
    do {
        usleep(SYNC_MICROSECONDS);
    } while (faccessat(folder, "hung", F_OK, 0) == 0);
    int is_failing = faccessat(folder, "failing", F_OK, 0) == 0;
    close(folder);
    if (is_failing) {
        errno = EIO;
        return -1;
    }
    return (int)syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    return fsync(file);
}
