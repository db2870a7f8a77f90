// Preloaded, this makes calls on the queue's files go wrong, as the environment says:
//   FAIL_SYNCS_IF=PATH   while PATH exists, one in as many syncs as it has bytes fails with EIO
//   TEAR_IF=PATH         once PATH exists, some write stores only a few of its sectors, and the process stops
//   KILL_AT_STEP=N       the process is killed before its Nth sync, truncation, rename or removal
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static bool is_queue_path(const char *path) { return strstr(path, "/state/queue") != NULL; }

static bool is_queue_file(int descriptor) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof path - 1) > 0 && is_queue_path(path);
}

static bool one_in(unsigned odds) {
    unsigned number = 0;
    return getrandom(&number, sizeof number, 0) > 0 && number % odds == 0;
}

// The size of the file that a variable names, or -1.
static off_t trigger(const char *variable) {
    struct stat status;
    const char *path = getenv(variable);
    return path && stat(path, &status) == 0 ? status.st_size : -1;
}

static void step(bool concerns_queue) {
    static atomic_int count;
    const char *last = getenv("KILL_AT_STEP");
    if (concerns_queue && last && ++count == atoi(last)) kill(getpid(), SIGKILL);
}

static int sync_or_fail(int descriptor, int (*real)(int)) {
    step(is_queue_file(descriptor));
    off_t odds = trigger("FAIL_SYNCS_IF");
    // The data is synced all the same, which is the outcome that could bring a refused job back.
    int result = real(descriptor);
    if (odds <= 0 || !is_queue_file(descriptor) || !one_in(odds)) return result;
    errno = EIO;
    return -1;
}

int fsync(int descriptor) { return sync_or_fail(descriptor, REAL(fsync)); }
int fdatasync(int descriptor) { return sync_or_fail(descriptor, REAL(fdatasync)); }
int syncfs(int descriptor) { return sync_or_fail(descriptor, REAL(syncfs)); }
int ftruncate(int descriptor, off_t size) { return step(is_queue_file(descriptor)), REAL(ftruncate)(descriptor, size); }
int ftruncate64(int descriptor, off64_t size) { return ftruncate(descriptor, size); }
int rename(const char *from, const char *to) { return step(is_queue_path(to)), REAL(rename)(from, to); }
int remove(const char *path) { return step(is_queue_path(path) && access(path, F_OK) == 0), REAL(remove)(path); }

ssize_t pwrite(int descriptor, const void *bytes, size_t count, off_t offset) {
    if (trigger("TEAR_IF") < 0 || !is_queue_file(descriptor) || !one_in(8))
        return REAL(pwrite)(descriptor, bytes, count, offset);
    // Without O_DIRECT, so that single sectors can be written.
    fcntl(descriptor, F_SETFL, 0);
    for (size_t done = 0, size; done < count; done += size) {
        size = 512 - (offset + done) % 512;
        if (size > count - done) size = count - done;
        if (one_in(2)) REAL(pwrite)(descriptor, (const char *)bytes + done, size, offset + done);
    }
    for (;;) raise(SIGSTOP);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t count, off64_t offset) {
    return pwrite(descriptor, bytes, count, offset);
}
