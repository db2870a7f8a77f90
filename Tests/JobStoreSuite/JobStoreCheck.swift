import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// One conformance check that every `JobStore` must pass. A backend's tests run ``all`` of them, each on a new store.
package struct JobStoreCheck: Sendable, CustomStringConvertible {
    /// Opens the same store each time it is called. A transient store comes back empty.
    package typealias Open = @Sendable () throws -> sending any JobStore

    package let description: String
    package let run: @Sendable (@escaping Open) async throws -> Void

    package static let all = storing + finding + claiming + committing + rules + parents + backlogs
    package static let storingAndFinding = storing + finding

    init(_ description: String, run: @escaping @Sendable (@escaping Open) async throws -> Void) {
        self.description = description
        self.run = run
    }

    /// A check on the store alone, which is closed afterwards.
    static func onStore(_ description: String, _ body: @escaping @Sendable (any JobStore) throws -> Void) -> Self {
        Self(description) { open in
            let store = try open()
            try body(store)
            try store.close()
        }
    }
}

struct CheckFailure: Error, CustomStringConvertible {
    let description: String
}

func expect<Value: Equatable>(_ actual: Value, _ wanted: Value, file: String = #fileID, line: Int = #line) throws {
    guard actual == wanted else { throw CheckFailure(description: "\(file):\(line): got \(actual), not \(wanted)") }
}

extension Partition {
    package static let shop = Partition(base: .origin(Origin(isSecure: true, host: "shop.example")))
    package static let bank = Partition(
        base: .upstream("bank"), upstream: "bank", group: "g", identity: Identity(name: "till", incarnation: "1"))
}

extension JobStore {
    package var now: QueueTime { traits.clock.now }

    /// Stores a job that is due now, with a one-byte body. Call it inside a transaction.
    package func insert(in partition: Partition = .shop, _ edit: (inout QueuedJob) -> Void = { _ in }) throws
        -> QueuedJob
    {
        let sequence = try nextSequence()
        var options = JobOptions()
        options.key = "key-\(sequence)"
        var job = QueuedJob(
            id: JobID(sequence: sequence, nonce: 77), partition: partition, method: .post, path: "/", options: options,
            createdAt: Date(milliseconds: 1_800_000_000_000), body: StoredBody(inline: Data([1])), size: 100,
            due: now - .seconds(1))
        edit(&job)
        try replace(nil, with: job)
        try setPayload(Payload(headers: [:], inlineBody: Data([1])), .request, of: job.id)
        return job
    }

    package func add(in partition: Partition = .shop, _ edit: (inout QueuedJob) -> Void = { _ in }) throws -> QueuedJob
    {
        var job: [QueuedJob] = []
        try transaction { job = [try insert(in: partition, edit)] }
        return job[0]
    }

    @discardableResult
    package func change(_ old: QueuedJob, _ edit: (inout QueuedJob) -> Void) throws -> QueuedJob {
        var job = old
        edit(&job)
        try transaction { try replace(old, with: job) }
        return job
    }

    package func ids(_ query: JobQuery, limit: Int = 100) throws -> [JobID] { try jobs(query, limit: limit).map(\.id) }

    package func claimIDs(_ limit: Int, in partitions: [Partition] = [.shop]) throws -> [JobID] {
        try claim(ClaimRequest(partitions: partitions.map(\.id), limit: limit)).jobs.map(\.job.id)
    }
}
