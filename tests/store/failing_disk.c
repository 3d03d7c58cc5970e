/* Preloaded into a broker: while the file $DISK_FAULTS/sync or $DISK_FAULTS/write exists, that
   call fails with an I/O error. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int fails(const char *call) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("DISK_FAULTS"), call);
    if (access(path, F_OK) != 0) return 0;
    errno = EIO;
    return 1;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int fsync(int file) { return fails("sync") ? -1 : REAL(fsync)(file); }

int fdatasync(int file) { return fails("sync") ? -1 : REAL(fdatasync)(file); }

ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset) {
    return fails("write") ? -1 : REAL(pwrite64)(file, data, size, offset);
}
