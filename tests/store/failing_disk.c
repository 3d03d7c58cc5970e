/* Preloaded into a broker: while the file $DISK_FAULTS/sync or $DISK_FAULTS/write exists, that
   call fails with an I/O error. While $DISK_FAULTS/hang exists, a sync does not return, and says so
   by making $DISK_FAULTS/hanging. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *path_of(const char *name) {
    static __thread char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("DISK_FAULTS"), name);
    return path;
}

static int fails(const char *call) {
    if (access(path_of(call), F_OK) != 0) return 0;
    errno = EIO;
    return 1;
}

static int sync_fails(void) {
    while (access(path_of("hang"), F_OK) == 0) {
        close(creat(path_of("hanging"), 0600));
        usleep(1000);
    }
    return fails("sync");
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int fsync(int file) { return sync_fails() ? -1 : REAL(fsync)(file); }

int fdatasync(int file) { return sync_fails() ? -1 : REAL(fdatasync)(file); }

ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset) {
    return fails("write") ? -1 : REAL(pwrite64)(file, data, size, offset);
}
