// Linux interfaces that Swift's Glibc module leaves out.
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/statvfs.h>
#include <sys/timerfd.h>

// glibc declares this only under _GNU_SOURCE.
int syncfs(int descriptor);

// Swift cannot call variadic C functions.
static inline void nq_name_this_thread(const char *name) { prctl(PR_SET_NAME, name, 0, 0, 0); }
