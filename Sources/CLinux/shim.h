// Linux interfaces that Swift's Glibc module leaves out.
#include <fcntl.h>
#include <linux/memfd.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <spawn.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

// glibc declares these only under _GNU_SOURCE.
int wcwidth(wchar_t scalar);
int syncfs(int descriptor);
int sync_file_range(int descriptor, int64_t offset, int64_t count, unsigned int flags);
int posix_spawn_file_actions_addclosefrom_np(posix_spawn_file_actions_t *actions, int first);

// Swift cannot call variadic C functions.
static inline void nq_name_this_thread(const char *name) { prctl(PR_SET_NAME, name, 0, 0, 0); }
static inline int nq_pipe(int ends[]) { return (int)syscall(SYS_pipe2, ends, O_CLOEXEC); }
static inline int nq_memory_file(void) { return (int)syscall(SYS_memfd_create, "netqueue", MFD_CLOEXEC); }

static inline int nq_accept(int listener) {
    return (int)syscall(SYS_accept4, listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

// The Swift runtime's hook for a program's own global executor, and its call that runs a job as that executor.
extern void *swift_task_enqueueGlobal_hook;
extern __attribute__((swiftcall)) void swift_job_run(void *job, void *executor, void *witness);

static inline void *nq_global_executor_hook(void) { return &swift_task_enqueueGlobal_hook; }
static inline void nq_run_global_job(uintptr_t job) { swift_job_run((void *)job, NULL, NULL); }
