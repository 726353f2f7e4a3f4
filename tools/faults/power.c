/* Preloaded into a writer, this records what it asks of the disk. See power.py. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { WRITE, SYNCED_WRITE, SYNC, SYNC_FOLDER, RENAME };

static void record(int64_t kind, int64_t inode, int64_t offset, const void *data, int64_t size) {
    int64_t header[] = {kind, inode, offset, size};
    struct iovec parts[] = {{header, sizeof header}, {(void *)data, size}};
    int log = open(getenv("POWER_LOG"), O_WRONLY | O_APPEND);
    if (syscall(SYS_writev, log, parts, 2) != (long)sizeof header + size) abort();
    close(log);
}

static int64_t inode_if_data(int file) {
    char link[64], path[4096] = {0};
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/data.mdb") || fstat(file, &status)) return 0;
    return status.st_ino;
}

static ssize_t written(int file, const struct iovec *parts, off_t offset, ssize_t size) {
    int64_t inode = size > 0 ? inode_if_data(file) : 0;
    for (size_t left = inode ? size : 0, some; left; left -= some, offset += some, parts++) {
        some = parts->iov_len < left ? parts->iov_len : left;
        record(fcntl(file, F_GETFL) & O_DSYNC ? SYNCED_WRITE : WRITE, inode, offset, parts->iov_base, some);
    }
    return size;
}

static int synced(int file, int failure) {
    struct stat status;
    if (!failure && !fstat(file, &status) && (S_ISDIR(status.st_mode) || inode_if_data(file)))
        record(S_ISDIR(status.st_mode) ? SYNC_FOLDER : SYNC, status.st_ino, 0, "", 0);
    return failure;
}

ssize_t pwrite(int file, const void *data, size_t size, off_t offset) {
    struct iovec part = {(void *)data, size};
    return written(file, &part, offset, syscall(SYS_pwrite64, file, data, size, offset));
}

ssize_t pwrite64(int file, const void *data, size_t size, off_t offset) { return pwrite(file, data, size, offset); }

ssize_t writev(int file, const struct iovec *parts, int count) {
    off_t offset = lseek(file, 0, SEEK_CUR);
    return written(file, parts, offset, syscall(SYS_writev, file, parts, count));
}

int fdatasync(int file) { return synced(file, syscall(SYS_fdatasync, file)); }

int fsync(int file) { return synced(file, syscall(SYS_fsync, file)); }

int rename(const char *from, const char *to) {
    struct stat status;
    int failure = renameat(AT_FDCWD, from, AT_FDCWD, to);
    if (!failure && !stat(to, &status)) record(RENAME, status.st_ino, 0, to, strlen(to));
    return failure;
}
