import Synchronization

/// Progress reports from long operations during which the process cannot answer, such as the recovery of a store.
///
/// The daemon forwards them to systemd's watchdog. The working thread reports after each step, so a hang stops the
/// reports. Routine work must not report, since that could hide a hang on another thread.
package enum WatchdogProgress {
    private struct Observer {
        let interval: Duration
        let notify: @Sendable () -> Void
        var next = ContinuousClock.now
    }

    private static let observer = Mutex<Observer?>(nil)

    /// Registers `notify` to be called on progress, at most once in each `interval`.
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
