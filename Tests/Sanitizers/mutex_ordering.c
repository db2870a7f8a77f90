// Tells the thread sanitizer that Swift's Mutex orders its holders.
//
// The sanitizer sees the uncontended path, which is inlined. The contended one is a futex inside the Swift runtime,
// which is not instrumented, so every hand-over would be reported as a race. These stand in front of the runtime's.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>

#define SWIFT_METHOD __attribute__((swiftcall))
#define SELF __attribute__((swift_context))
#define LOCK "$s15Synchronization12_MutexHandleV9_lockSlowyys6UInt32VF"
#define UNLOCK "$s15Synchronization12_MutexHandleV11_unlockSlowyyF"

void __tsan_acquire(void *address);
void __tsan_release(void *address);

SWIFT_METHOD void lock(uint32_t thread, SELF void *mutex) __asm__(LOCK);
SWIFT_METHOD void unlock(SELF void *mutex) __asm__(UNLOCK);

static __typeof__(lock) *real_lock;
static __typeof__(unlock) *real_unlock;

__attribute__((constructor)) static void find_real_functions(void) {
    real_lock = dlsym(RTLD_NEXT, LOCK);
    real_unlock = dlsym(RTLD_NEXT, UNLOCK);
}

SWIFT_METHOD void lock(uint32_t thread, SELF void *mutex) {
    real_lock(thread, mutex);
    __tsan_acquire(mutex);
}

SWIFT_METHOD void unlock(SELF void *mutex) {
    __tsan_release(mutex);
    real_unlock(mutex);
}
