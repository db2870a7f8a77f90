import FoundationEssentials
import NetQueueWire
import Synchronization

/// Applies what the daemon's deliveries have changed to the caches and sequences of this app's clients.
///
/// An embedded queue needs none of this, since its jobs pass through their client's cache. The follower connects only
/// once a client has a cache or a sequence. The queue and its clients keep it, and it stops when they have all gone.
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
        let target = client.changeTarget
        let label = JobMetadata.label(client: client.jobName)
        let isNew = tracker.setTarget(target, for: label)
        if target.cache != nil || !target.watchers.isEmpty { start() }
        guard isNew, isRunning else { return }
        // Jobs may have been delivered while the app was not running, so no copy can be trusted until this is done.
        let releaseReads = target.cache?.holdReads()
        Task { [tracker] in
            await tracker.catchUp(label: label)
            releaseReads?()
        }
    }

    func start() {
        following.withLock { following in
            guard following == nil else { return }
            tracker.startedAt.withLock { $0 = Date() }
            let task = Task { [daemon, tracker] in await daemon.followEvents { await tracker.handle($0) } }
            following = Cleanup { task.cancel() }
        }
    }

    func stop() { following.withLock { $0 = nil } }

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

/// Remembers which jobs are still to be delivered, so that the changes of each are applied once.
private final class DeliveryTracker: Sendable {
    private let daemon: DaemonClient
    /// By the label of the client's jobs.
    private let targets = Mutex<[String: ChangeTarget]>([:])
    private let expected = Mutex<Set<JobID>>([])
    /// Held while a job's changes are applied, so that nobody who learns of the delivery meanwhile runs ahead.
    private let applying = KeyedLock<JobID>()
    /// Keeps events back during a listing, which may be about to add their jobs to `expected`.
    private let listing = KeyedLock<Bool>()
    let startedAt = Mutex(Date.distantFuture)

    init(_ daemon: DaemonClient) { self.daemon = daemon }

    /// Returns whether the label's target has changed. One without a cache never replaces one that has a cache.
    func setTarget(_ target: ChangeTarget, for label: String) -> Bool {
        targets.withLock { targets in
            guard target.cache != nil || targets[label]?.cache == nil else { return false }
            return targets.updateValue(target, forKey: label)?.watchers !== target.watchers
        }
    }

    func expect(_ id: JobID) { expected.withLock { _ = $0.insert(id) } }

    /// Takes an event, or nil if some may have been missed.
    func handle(_ event: EventView?) async {
        guard let event else {
            for label in targets.withLock({ Array($0.keys) }) { await catchUp(label: label) }
            return
        }
        guard let id = event.id, event.state == "removed" || event.state.flatMap(JobState.init)?.hasEnded == true,
            await listing.withLock({ expected.withLock { $0.contains(id) } })
        else { return }
        await check(id)
    }

    func checkAll() async {
        for id in expected.withLock({ $0 }) { await check(id) }
    }

    func check(_ id: JobID) async {
        do {
            await update([try await daemon.job(id, reveal: true).value])
        } catch let refusal as DaemonRefusal where refusal.status == 404 {
            expected.withLock { _ = $0.remove(id) }
        } catch {
            // When the daemon is back, `catchUp` finds the job.
        }
    }

    func update(_ jobs: [JobView]) async {
        for job in jobs {
            guard job.state == .delivered else {
                expected.withLock { expected in
                    if job.state == .cancelled { expected.remove(job.id) } else { expected.insert(job.id) }
                }
                continue
            }
            await applying.withLock(job.id) {
                guard expected.withLock({ $0.contains(job.id) }) else { return }
                defer { expected.withLock { _ = $0.remove(job.id) } }
                let label = JobMetadata.clientLabel(of: job.options[JobOption.label.field] ?? "")
                await targets.withLock { $0[label] }?.apply(job.changes)
            }
        }
    }

    /// Lists a client's jobs. Each that was delivered unobserved outdates the copies from before its delivery.
    func catchUp(label: String) async {
        guard let target = targets.withLock({ $0[label] }) else { return }
        let past = await listing.withLock { await deliveredChanges(label: label) }
        await target.cache?.apply(past: past)
        // A sequence fetches when it starts, so only a later delivery can have passed it by.
        let start = startedAt.withLock { $0 }
        target.watchers.notify(of: past.filter { $0.value >= start }.map(\.key))
    }

    /// When each resource was last changed by one of a client's jobs. It also takes note of the other jobs.
    private func deliveredChanges(label: String) async -> [ResourceChange: Date] {
        var cursor: String?
        var past: [ResourceChange: Date] = [:]
        repeat {
            let filter = JobFilter(states: [], label: label)
            guard let page = try? await daemon.jobs(filter, limit: 500, cursor: cursor, reveal: true).value else {
                break
            }
            await update(page.jobs)
            for job in page.jobs where job.state == .delivered {
                let time = job.endedAt ?? .distantFuture
                for change in job.changes { past[change] = max(past[change] ?? time, time) }
            }
            cursor = page.next
        } while cursor != nil
        return past
    }
}

extension JobView {
    /// What the job has changed, if it has been delivered.
    fileprivate var changes: [ResourceChange] {
        guard let url = try? RawURL(url), !HTTPMethod(rawValue: method).isSafe else { return [] }
        var request = RawRequest(HTTPMethod(rawValue: method), url)
        request.writeEffects = JobMetadata.writeEffects(in: options[JobOption.userInfo.field] ?? "")
        // The view has the URL as it was queued, so the value of a placeholder is not known.
        let unknown = url.hasPlaceholder ? [ResourceChange(under: url.knownPrefix)] : []
        return request.changes(answeredWith: response?.parsedHeaders ?? Headers()) + unknown
    }
}

extension JobView.Response {
    var parsedHeaders: Headers {
        Headers((headers ?? []).compactMap { $0.count == 2 ? Header(Header.Name($0[0]), $0[1]) : nil })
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
