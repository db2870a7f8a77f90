#include <fcntl.h>
#include <linux/memfd.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

// What the daemon needs of Linux beyond Swift's Glibc module, which leaves out GNU extensions and variadic calls.

static inline int nq_accept(int listener) {
    return (int)syscall(SYS_accept4, listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static inline int nq_pipe(int ends[]) { return (int)syscall(SYS_pipe2, ends, O_CLOEXEC); }

static inline int nq_memory_file(void) { return (int)syscall(SYS_memfd_create, "netqueue", MFD_CLOEXEC); }

int posix_spawn_file_actions_addclosefrom_np(posix_spawn_file_actions_t *actions, int first);
