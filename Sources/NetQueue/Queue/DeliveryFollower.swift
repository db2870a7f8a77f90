import NetQueueWire
import Synchronization

/// Applies what the daemon's deliveries have changed to the caches and sequences of this app's clients.
///
/// An embedded queue needs none of this, since its jobs pass through their client's cache. The follower is connected
/// only while a client has a cache or a sequence. The queue and its clients keep it, and it stops when they have all gone.
final class DeliveryFollower: Sendable {
    private let daemon: DaemonClient
    private let tracker: DeliveryTracker
    private let following = Mutex<Cleanup?>(nil)

    init(_ daemon: DaemonClient) {
        self.daemon = daemon
        tracker = DeliveryTracker(daemon)
    }

    private var isRunning: Bool { following.withLock { $0 != nil } }

    func add(_ client: Client) {
        client.observers.setDeliveryFollower(self, for: daemon.socket)
        let label = JobMetadata.label(client: client.jobName)
        let target = client.changeTarget
        let isNew = tracker.setTarget(target, at: client.settings.base?.origin, for: label)
        updateConnection()
        guard isNew, isRunning else { return }
        // Jobs may have been delivered while the app was not running, so no copy can be trusted until this is done.
        let releaseReads = target.cache?.holdReads()
        Task { [tracker] in
            await tracker.catchUp(label: label)
            releaseReads?()
        }
    }

    func removeClients() {
        tracker.removeTargets()
        updateConnection()
    }

    /// Connects if a client has a cache or a sequence, and otherwise disconnects.
    func updateConnection() {
        following.withLock { following in
            if !tracker.isNeeded {
                following = nil
            } else if following == nil {
                tracker.forgetJobs()
                let task = Task { [daemon, tracker] in await daemon.followEvents { await tracker.handle($0) } }
                following = Cleanup { task.cancel() }
            }
        }
    }

    func didSubmit(_ id: JobID) {
        guard isRunning else { return }
        // The job's event may have come and gone already, so it is looked at once.
        tracker.expect(id)
        Task { [tracker] in await tracker.check(id) }
    }

    /// Takes note of jobs before the app sees them, so that a read which follows a delivery finds the copies outdated.
    func didRead(_ jobs: [JobView]) async {
        if isRunning { await tracker.update(jobs) }
    }

    /// Looks at the jobs that are not known to be delivered, without waiting for their events.
    func settle() async {
        if isRunning { await tracker.checkAll() }
    }
}

extension DaemonClient {
    /// Passes each event to `handle` until the task is cancelled, and reconnects when the daemon restarts. It passes
    /// nil whenever events may have been missed: after each connection, and after a gap.
    func followEvents(_ handle: (EventView?) async -> Void) async {
        var failures = 0
        while !Task.isCancelled {
            if var stream = try? await events() {
                failures = 0
                await handle(nil)
                while let event = try? await stream.next()?.value { await handle(event.type == "gap" ? nil : event) }
            }
            failures += 1
            let pause = RetryPolicy.backoff(
                afterAttempt: failures, from: .milliseconds(100), to: .seconds(2), jitter: .random(in: 0...1))
            try? await Task.sleep(for: pause)
        }
    }
}
