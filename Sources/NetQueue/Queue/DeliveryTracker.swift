import FoundationEssentials
import NetQueueWire
import Synchronization

/// Applies the changes of each job that the daemon delivers, once. ``DeliveryFollower`` tells it what happens.
final class DeliveryTracker: Sendable {
    private let daemon: DaemonClient
    /// By the label of the client's jobs. The origin is that of its base URL, as events spell it.
    private let clients = Mutex<[String: (target: ChangeTarget, origin: String?)]>([:])
    private let jobs = Mutex(TrackedJobs())
    /// Held while a job's changes are applied, so that nobody who learns of the delivery meanwhile runs ahead.
    private let applying = KeyedLock<JobID>()
    /// Keeps events back during a listing, which may be about to expect their jobs.
    private let listing = KeyedLock<Bool>()

    init(_ daemon: DaemonClient) { self.daemon = daemon }

    /// Whether any client has a cache or a sequence to which a delivery would matter.
    var isNeeded: Bool {
        clients.withLock { $0.values.contains { $0.target.cache != nil || !$0.target.watchers.isEmpty } }
    }

    /// Returns whether the label's target has changed. One without a cache never replaces one that has a cache.
    func setTarget(_ target: ChangeTarget, at origin: Origin?, for label: String) -> Bool {
        clients.withLock { clients in
            guard target.cache != nil || clients[label]?.target.cache == nil else { return false }
            return clients.updateValue((target, origin?.description), forKey: label)?.target.watchers
                !== target.watchers
        }
    }

    func removeTargets() { clients.withLock { $0 = [:] } }

    func expect(_ id: JobID) { jobs.withLock { $0.expect(id) } }

    func forgetJobs() { jobs.withLock { $0 = TrackedJobs() } }

    /// Takes an event, or nil if some may have been missed.
    func handle(_ event: EventView?) async {
        guard let event else {
            for label in clients.withLock({ Array($0.keys) }) { await catchUp(label: label) }
            return
        }
        let state = event.state.flatMap(JobState.init)
        guard let id = event.id else { return }
        // A job that is replayed is delivered again.
        if state == .waiting { jobs.withLock { $0.reopen(id) } }
        guard event.state == "removed" || state?.hasEnded == true else { return }
        // Another process of the app may have queued it. An event has no label, so only the job itself can say.
        if state == .delivered, clients.withLock({ $0.values.contains { $0.origin == event.origin } }) { expect(id) }
        if await listing.withLock({ isExpected(id) }) { await check(id) }
    }

    func checkAll() async {
        for id in jobs.withLock({ $0.expected }) { await check(id) }
    }

    func check(_ id: JobID) async {
        do {
            await update([try await daemon.job(id, reveal: true).value])
        } catch let refusal as DaemonRefusal where refusal.status == 404 {
            jobs.withLock { $0.finish(id) }
        } catch {
            // When the daemon is back, `catchUp` finds the job.
        }
    }

    func update(_ views: [JobView]) async {
        for job in views {
            switch job.state {
            case .waiting, .running, .held, .failed: expect(job.id)
            case .cancelled: jobs.withLock { $0.finish(job.id) }
            case .delivered: await applying.withLock(job.id) { await applyChanges(of: job) }
            }
        }
    }

    /// Lists a client's jobs. Each that was delivered unobserved outdates the copies from before its delivery.
    func catchUp(label: String) async {
        guard let target = target(for: label) else { return }
        await target.apply(past: listing.withLock { await deliveredChanges(label: label) })
    }

    private func isExpected(_ id: JobID) -> Bool { jobs.withLock { $0.expected.contains(id) } }

    private func target(for label: String) -> ChangeTarget? { clients.withLock { $0[label]?.target } }

    private func applyChanges(of job: JobView) async {
        guard isExpected(job.id) else { return }
        let label = JobMetadata.clientLabel(of: job.options[JobOption.label.field] ?? "")
        await target(for: label)?.apply(job.changes)
        jobs.withLock { $0.finish(job.id) }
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

/// The jobs whose delivery is awaited, and the latest that have been dealt with, so that late news of one is ignored.
private struct TrackedJobs {
    private static let generationSize = 1024

    private(set) var expected: Set<JobID> = []
    private var finished: Set<JobID> = []
    private var finishedEarlier: Set<JobID> = []

    mutating func expect(_ id: JobID) {
        if !finished.contains(id), !finishedEarlier.contains(id) { expected.insert(id) }
    }

    mutating func reopen(_ id: JobID) {
        finished.remove(id)
        finishedEarlier.remove(id)
    }

    mutating func finish(_ id: JobID) {
        guard expected.remove(id) != nil else { return }
        if finished.count == Self.generationSize { finishedEarlier = exchange(&finished, with: []) }
        finished.insert(id)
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
