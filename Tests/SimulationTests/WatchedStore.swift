import FoundationEssentials
import NetQueueJobs

/// A model that judges what a store is asked to do.
protocol StoreObserver {
    func claimed(_ job: QueuedJob)
    func committed(_ changes: [(old: QueuedJob?, new: QueuedJob?)], released: [JobID], writes: Int)
}

/// Wraps a real store: reports its claims and commits to the model, fails when told to, and can be cut off.
final class WatchedStore: JobStore, @unchecked Sendable {
    struct Fault: Error {}

    let traits: StoreTraits
    private var store: (any JobStore)?
    private let model: any StoreObserver
    private let shouldFail: () -> Bool
    private var changes: [(old: QueuedJob?, new: QueuedJob?)] = []
    private var released: [JobID] = []
    private var writes = 0

    init(_ store: any JobStore, model: any StoreObserver, shouldFail: @escaping () -> Bool) {
        (self.store, self.model, self.shouldFail, traits) = (store, model, shouldFail, store.traits)
    }

    /// Drops the store without closing it, as a crash does.
    func cutOff() { store = nil }

    private var real: any JobStore {
        get throws {
            guard let store else { throw Fault() }
            return store
        }
    }

    func transaction(_ body: () throws -> Void) throws {
        (changes, released, writes) = ([], [], 0)
        try real.transaction {
            try body()
            if shouldFail() { throw Fault() }
        }
        model.committed(changes, released: released, writes: writes)
    }

    func replace(_ old: QueuedJob?, with new: QueuedJob?) throws {
        writes += 1
        changes.append((old, new))
        try real.replace(old, with: new)
    }

    func setPayload(_ payload: Payload?, _ part: JobPart, of job: JobID) throws {
        writes += 1
        try real.setPayload(payload, part, of: job)
    }

    func setMetadata(_ value: Data?, for name: String) throws {
        writes += 1
        try real.setMetadata(value, for: name)
    }

    func claim(_ request: ClaimRequest) throws -> Claim {
        if shouldFail() { throw Fault() }
        let claim = try real.claim(request)
        for (job, _) in claim.jobs { model.claimed(job) }
        return claim
    }

    func release(_ job: JobID) throws -> Bool {
        released.append(job)
        return try real.release(job)
    }

    func page(after sequence: Int, states: Set<JobState>, limit: Int) throws -> (jobs: [QueuedJob], last: Int?) {
        try real.page(after: sequence, states: states, limit: limit)
    }

    func countUnfinished(label: String, after sequence: Int, limit: Int) throws -> (count: Int, last: Int?) {
        try real.countUnfinished(label: label, after: sequence, limit: limit)
    }

    func nextSequence() throws -> Int { try real.nextSequence() }
    func jobs(_ query: JobQuery, limit: Int) throws -> [QueuedJob] { try real.jobs(query, limit: limit) }
    func payload(_ part: JobPart, of job: JobID) throws -> Payload? { try real.payload(part, of: job) }
    func jobCounts() throws -> JobCounts { try real.jobCounts() }
    func running() throws -> [Partition.ID: Int] { try real.running() }
    func metadata(_ name: String) throws -> Data? { try real.metadata(name) }
    func metadata(withPrefix prefix: String) throws -> [String: Data] { try real.metadata(withPrefix: prefix) }
    var changeCount: Int { store?.changeCount ?? 0 }
    func space() -> StoreSpace { store?.space() ?? .ample }
    func compact() throws -> Bool { try real.compact() }
    func close() throws { try real.close() }
}
