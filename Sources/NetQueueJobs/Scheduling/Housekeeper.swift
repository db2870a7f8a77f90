/// Does what time alone brings about, and gives space back. It sleeps until there is something to do.
struct Housekeeper: Sendable {
    /// Sweeps are at least this far apart unless one left work undone, so that they share transactions.
    private static let pause = Duration.milliseconds(20)

    let journal: Journal
    let alarm: Alarm
    let events: EventHub
    let settings: @Sendable () -> QueueSettings

    /// Runs until the task is cancelled.
    func run() async {
        let clock = journal.traits.clock
        var progress = SweepProgress()
        var lastFailure: String?
        repeat {
            do {
                let settings = settings()
                progress = try await journal.write { [progress] in try $0.sweep(progress, settings: settings) }
                let hasMore = try await journal.read { try $0.store.tidy() }
                alarm.ring(by: hasMore ? .distantPast : progress.next)
                if !hasMore, progress.next > clock.now { try await clock.source.sleep(for: Self.pause) }
                lastFailure = nil
            } catch {
                if !Task.isCancelled, lastFailure != "\(error)" {
                    events.publish([.storeFailed("housekeeping failed: \(error)")])
                }
                lastFailure = "\(error)"
                try? await clock.source.sleep(for: .seconds(1))
                alarm.ring()
            }
        } while (try? await alarm.wait()) != nil
    }

    /// Moves the next sweep forward if a commit calls for it.
    func notice(_ effects: Effects) {
        if effects.needsSweep { alarm.ring(by: journal.traits.clock.now + Self.pause) }
        guard !effects.timers.isEmpty else { return }
        let settings = settings()
        for (timer, time) in effects.timers {
            let wait: Duration? =
                switch timer {
                case .expires: .zero
                case .finished: settings.keepDelivered
                case .failed: settings.keepFailed
                }
            if let wait { alarm.ring(by: time + wait) }
        }
    }
}
