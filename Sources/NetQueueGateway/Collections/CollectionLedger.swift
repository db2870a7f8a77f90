import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueJobs
import NetQueueSystem
import Synchronization

/// Keeps track of a gateway's writes to its collections: the pending ones, and those that the server has accepted.
///
/// The jobs are the truth. The ledger reads the backlog once, and then follows the queue's events. Every use goes
/// through ``access(_:by:_:)``, which first takes in the events so far, so a reader sees each write that was
/// acknowledged before it came, and sees it once.
final class CollectionLedger: Sendable {
    static let pageSize = 128
    /// How many of a collection's oldest jobs a read checks on a shared store.
    private static let peerCheckSize = 16

    /// One of the gateway's jobs, as a write to a collection.
    struct Entry: Sendable {
        let job: QueuedJob
        let write: RecordWrite
        let settings: CollectionSettings
        /// As the job has it, so perhaps with temporary ids.
        let address: RecordAddress

        var temporaryID: String? {
            write.needsTemporaryID ? TemporaryID.text(for: job.id, as: settings.idType) : nil
        }
    }

    private struct Inbox {
        var changes: [JobChange] = []
        var isLoaded = false
        var isScheduled = false
        /// The owner that each former name of a caller has joined.
        var owners: [String: String] = [:]
    }

    let jobs: JobQueue
    let settled: SettledRecords
    /// Changed only inside ``access(_:by:_:)``.
    let pending = Mutex(PendingRecords())
    private let gatewaySettings: GatewaySettings
    private let labelPrefix: String
    private let inbox = Mutex(Inbox())
    private let lock = KeyedLock<Bool>()
    private let subscription = Mutex<EventHub.Subscription?>(nil)

    init(queue: GatewayQueue, upstream: Upstream, settings: GatewaySettings, cache: ResponseCache) {
        jobs = queue.jobs
        labelPrefix = queue.labelPrefix
        gatewaySettings = settings
        settled = SettledRecords(recent: cache.recentWrites, upstream: upstream, isStored: settings.cache != .off)
        subscription.withLock { $0 = jobs.events.observe { [weak self] in self?.receive($0) } }
        catchUpInBackground()
    }

    /// Runs `body` alone, on a ledger that is up to date for a caller, and for a collection if it is about one.
    func access<Value>(
        _ key: CollectionKey? = nil, by caller: CallerResolver.Caller? = nil, _ body: () async throws -> Value
    )
        async throws -> Value
    {
        try await lock.withLock {
            try await catchUp()
            if let caller { await adoptFormerNames(of: caller) }
            if let key, jobs.traits.peerChanges != nil { try await followPeers(in: key) }
            return try await body()
        }
    }

    /// Nil for a job that is not a write to one of this gateway's collections.
    func entry(for job: QueuedJob) -> Entry? {
        guard job.options.label?.hasBytePrefix(labelPrefix) == true, let write = RecordWrite(of: job) else {
            return nil
        }
        let owner = inbox.withLock { $0.owners[write.owner] } ?? write.owner
        guard case (let settings, var address)? = gatewaySettings.collection(at: job.path, owner: owner) else {
            return nil
        }
        if write.kind == .create { address.id = write.ownID ?? TemporaryID.text(for: job.id, as: settings.idType) }
        return Entry(job: job, write: write, settings: settings, address: address)
    }

    // MARK: Following the queue

    private func receive(_ events: [QueueEvent]) {
        var changes: [JobChange] = []
        for case .job(let change) in events where change.job.options.record != nil {
            // Pruning and retries change nothing here.
            let wasPending = change.from?.hasEnded == false
            let isPending = !change.job.state.hasEnded && !change.wasRemoved
            if wasPending != isPending, change.job.options.label?.hasBytePrefix(labelPrefix) == true {
                changes.append(change)
            }
        }
        guard !changes.isEmpty else { return }
        inbox.withLock { $0.changes += changes }
        catchUpInBackground()
    }

    private func catchUpInBackground() {
        guard !inbox.withLock({ exchange(&$0.isScheduled, with: true) }) else { return }
        // If the store fails, the next reader tries again and gets the error.
        Task { try? await self.access {} }
    }

    private func catchUp() async throws {
        let (changes, isLoaded) = inbox.withLock { inbox in
            inbox.isScheduled = false
            return (exchange(&inbox.changes, with: []), inbox.isLoaded)
        }
        if isLoaded, changes.isEmpty { return }
        // In a task of its own, since a reader that hangs up would otherwise cancel work that all the others need.
        let work = Task {
            if !isLoaded { try await load() }
            inbox.withLock { $0.isLoaded = true }
            for start in stride(from: 0, to: changes.count, by: Self.pageSize) {
                try await takeIn(changes[start...].prefix(Self.pageSize).map { ($0.job, $0.wasRemoved) })
            }
        }
        do {
            try await work.value
        } catch {
            // Some events are lost, so everything is read again.
            inbox.withLock { $0.isLoaded = false }
            pending.withLock { $0 = PendingRecords() }
            throw error
        }
    }

    /// Takes in the deliveries that a crash kept from the ledger, and then the backlog. The events that come meanwhile
    /// may repeat some of that, which does no harm.
    private func load() async throws {
        await settled.recent.open()
        // With no position the cache is new, and so has no copy from before any delivery.
        var position = settled.position ?? (jobs.traits.clock.now, 0)
        while true {
            let page = try await jobs.jobs(.timer(.finished, after: position), limit: 2 * Self.pageSize)
            try await takeIn(page.map { ($0, false) })
            if let last = page.last, let time = last.endedAt { position = (time, last.id.sequence) }
            if page.count < 2 * Self.pageSize { break }
        }
        await settled.advance(to: position)

        guard try await jobs.unfinishedCount(at: .upstream(settled.upstream.name)) > 0 else { return }
        var filter = JobFilter()
        filter.states = [.waiting, .held]
        filter.label = labelPrefix
        var cursor: Int? = 0
        while let after = cursor {
            let page = try await jobs.jobs(matching: filter, after: after, limit: 2 * Self.pageSize - 1)
            try await takeIn(page.jobs.map { ($0, false) })
            cursor = page.next
        }
    }

    /// Another daemon ends jobs with no event here. A lane is delivered oldest first, so those are checked.
    private func followPeers(in key: CollectionKey) async throws {
        while true {
            let oldest = pending.withLock { $0.oldestJobs(in: key, limit: Self.peerCheckSize) }
            let found = try await jobs.jobs(withSequences: oldest.map(\.sequence))
            let ended = found.filter { $0.state.hasEnded }
            try await takeIn(ended.map { ($0, false) })
            let gone = Set(oldest).subtracting(found.filter { !$0.state.hasEnded }.map(\.id))
            pending.withLock { for id in gone { $0.remove(id, wasDelivered: false) } }
            if gone.isEmpty { return }
        }
    }

    private func adoptFormerNames(of caller: CallerResolver.Caller) async {
        guard let name = caller.identity?.name else { return }
        let owner = Gateway.owner(named: name)
        for former in caller.formerNames.map(Gateway.owner(named:))
        where inbox.withLock({ $0.owners.updateValue(owner, forKey: former) }) != owner {
            pending.withLock { $0.transfer(from: former, to: owner) }
            await settled.transfer(from: former, to: owner)
        }
    }

    private func takeIn(_ changes: [(job: QueuedJob, wasRemoved: Bool)]) async throws {
        let delivered = changes.filter { !$0.wasRemoved && $0.job.isAcceptedWrite && entry(for: $0.job) != nil }
        let requests = try await jobs.messages(.request, of: delivered.map(\.job.id))
        let responses = try await jobs.messages(.response, of: delivered.map(\.job.id))
        for (job, wasRemoved) in changes {
            guard let entry = entry(for: job) else { continue }
            if !job.state.hasEnded, !wasRemoved {
                let ids = try await currentIDs(usedBy: job)
                pending.withLock {
                    $0.add(
                        PendingRecords.Write(id: job.id, kind: entry.write.kind),
                        at: entry.address.mapping { ids[$0]?.idText }, tags: [entry.write.baseTag].compactMap(\.self),
                        using: job.options.substitutions.map(\.job))
                }
            } else if let request = requests[job.id] {
                try await settle(entry, request: request, response: responses[job.id])
            } else {
                pending.withLock { $0.remove(job.id, wasDelivered: false) }
            }
        }
        let ends = delivered.compactMap { change in change.job.endedAt.map { ($0, change.job.id.sequence) } }
        if let last = ends.max(by: <) { await settled.advance(to: last) }
    }
}
