import Synchronization

/// Signs of life from work that keeps a process from answering for long, such as the salvage of a store.
///
/// The daemon turns them into keep-alives for systemd. They come from the working thread, after each step, so work
/// that hangs gives none. Everyday work must not report here: it could hide a hang on another thread.
package enum LongWork {
    private struct Observer {
        let interval: Duration
        let notify: @Sendable () -> Void
        var next = ContinuousClock.now
    }

    private static let observer = Mutex<Observer?>(nil)

    /// Has `notify` called while long work advances, at most once in each `interval`.
    package static func observe(every interval: Duration, _ notify: @escaping @Sendable () -> Void) {
        observer.withLock { $0 = Observer(interval: interval, notify: notify) }
    }

    /// Reports that one more step is done.
    package static func advance() {
        let due = observer.withLock { observer -> Observer? in
            guard let current = observer, current.next <= .now else { return nil }
            observer?.next = .now + current.interval
            return current
        }
        due?.notify()
    }
}
