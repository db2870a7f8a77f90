import NetQueueCore
import NetQueueSystem

/// A job's section about batches. A job gets it when it is accepted on a route that has `batch`, or when it joins one.
///
/// A batch is one job, its leader, which is claimed, sent and retried as any job is, and members that wait for it.
/// The members are written twice, when they join and when the batch ends, however many attempts it takes.
struct BatchState: Equatable, Sendable {
    enum Role: Equatable, Sendable {
        /// In no batch, and never sent under its own key, even if there has been a crash: a job stores another role
        /// before that.
        case unassigned
        case leader(OpenBatch)
        case member(leader: JobID)
        /// It goes under its own key.
        case alone
        /// The same, and uncompressed, since a gateway has already sent it that way.
        case verbatim
    }

    var role = Role.unassigned
    /// Until then it leads only a batch that is full.
    var fillsUntil: QueueTime?
    /// It joins only jobs with the same value: one half of a rejected batch, or all of a batch that may have been stored.
    var cohort: String?
    /// The batch in which it was delivered or failed.
    var last: SentBatch?

    /// The batch to form again, if the job is sent again.
    var repeated: SentBatch? { last?.key == cohort ? last : nil }
}

/// A batch that has not ended, as its leader stores it.
struct OpenBatch: Equatable, Sendable {
    /// What is fixed once every member has joined. Only then may the batch be sent.
    struct Seal: Equatable, Sendable {
        var key: String
        var encoding: BatchEncoding
        /// The store's at that time. If it has changed, there has been a crash, and the batch may have been sent.
        var recoveredAt: QueueTime?
    }

    /// Sequence numbers in the order of the body, the leader's among them.
    var members: [Int] = []
    /// The leader's attempts from before. Those since are the batch's.
    var earlierAttempts: Int
    /// Whether a change to a member waits for the attempt that is under way.
    var hasPendingActions = false
    var seal: Seal?

    /// What one of its jobs keeps of it. Nil if it has not been sealed.
    func sent(for job: JobID, ledBy leader: JobID) -> SentBatch? {
        seal.map {
            SentBatch(
                key: $0.key, leader: leader, count: members.count, position: position(of: job.sequence),
                span: (members.first ?? 0)...(members.last ?? 0), encoding: $0.encoding)
        }
    }

    /// Members are in the order of acceptance, so this is a binary search.
    private func position(of sequence: Int) -> Int {
        var range = members.indices
        while range.count > 1 {
            let middle = range.lowerBound + range.count / 2
            range = members[middle] > sequence ? range.lowerBound..<middle : middle..<range.upperBound
        }
        return range.lowerBound
    }
}

/// What a job keeps of the batch in which it ended.
///
/// To send a delivered batch again whole, as a replay does, make every job with this `key` wait again with its body.
/// Their `cohort` lets them join only each other, in the order of acceptance and with this `encoding`. That gives the
/// first bytes, and ``EncodedBatch/key`` follows from those and the jobs' keys. The first of them to be claimed waits
/// for the others for as long as they keep coming.
package struct SentBatch: Equatable, Sendable {
    package var key: String
    package var leader: JobID
    package var count: Int
    /// From 0.
    package var position = 0
    /// The sequence numbers of its first job and its last.
    var span: ClosedRange<Int>
    var encoding: BatchEncoding
}

extension QueuedJob {
    var batch: BatchState? {
        get { hasSections ? sections.batch : nil }
        set { sections.batch = newValue }
    }

    var openBatch: OpenBatch? {
        get { if case .leader(let open) = batch?.role { open } else { nil } }
        set { batch?.role = newValue.map(BatchState.Role.leader) ?? .unassigned }
    }

    /// The leader of the batch that it is in, which may be itself.
    package var batchLeader: JobID? {
        switch batch?.role {
        case .leader: id
        case .member(let leader): leader
        default: nil
        }
    }

    package var isInBatch: Bool { batchLeader != nil }
    /// Whether a change that would end or hold it must wait, as a ``PendingAction``, for an outcome.
    var awaitsOutcome: Bool { isClaimed || isInBatch }
    /// Whether it was told to wait for its batch to fill. That time may have passed.
    var isFilling: Bool { batch?.fillsUntil != nil && state == .waiting }
    package var lastBatch: SentBatch? { batch?.last }

    /// Lets it join any batch again, as after a change to its request.
    mutating func forgetBatch() {
        guard let role = batch?.role else { return }
        batch = BatchState(role: role)
    }
}

// MARK: Stored form

extension BatchState {
    init(from reader: inout RecordReader) throws {
        switch try reader.int() {
        case 0: role = .unassigned
        case 1: role = .leader(try OpenBatch(from: &reader))
        case 2: role = .member(leader: try reader.jobID())
        case 3: role = .alone
        case 4: role = .verbatim
        default: throw RecordError.unknownValue
        }
        fillsUntil = try reader.optionalTime()
        last = try reader.bool() ? try SentBatch(from: &reader) : nil
        cohort = try reader.bool() ? last?.key : try reader.optionalString()
    }

    func write(to writer: inout RecordWriter) {
        switch role {
        case .unassigned:
            writer.write(0)
        case .leader(let batch):
            writer.write(1)
            batch.write(to: &writer)
        case .member(let leader):
            writer.write(2)
            writer.write(leader)
        case .alone:
            writer.write(3)
        case .verbatim:
            writer.write(4)
        }
        writer.write(optional: fillsUntil?.microseconds)
        writer.write(last != nil)
        last?.write(to: &writer)
        writer.write(repeated != nil)
        if repeated == nil { writer.write(optional: cohort) }
    }
}

extension OpenBatch {
    fileprivate init(from reader: inout RecordReader) throws {
        members = try reader.sequences()
        earlierAttempts = try reader.int()
        hasPendingActions = try reader.bool()
        seal = try reader.optionalString().map {
            Seal(key: $0, encoding: try BatchEncoding(from: &reader), recoveredAt: try reader.optionalTime())
        }
    }

    fileprivate func write(to writer: inout RecordWriter) {
        writer.write(sequences: members)
        writer.write(earlierAttempts)
        writer.write(hasPendingActions)
        writer.write(optional: seal?.key)
        guard let seal else { return }
        seal.encoding.write(to: &writer)
        writer.write(optional: seal.recoveredAt?.microseconds)
    }
}

extension SentBatch {
    fileprivate init(from reader: inout RecordReader) throws {
        key = try reader.string()
        leader = try reader.jobID()
        count = try reader.int()
        position = try reader.int()
        let first = try reader.int()
        span = first...max(first, try reader.int())
        encoding = try BatchEncoding(from: &reader)
    }

    fileprivate func write(to writer: inout RecordWriter) {
        writer.write(key)
        writer.write(leader)
        writer.write(count)
        writer.write(position)
        writer.write(span.lowerBound)
        writer.write(span.upperBound)
        encoding.write(to: &writer)
    }
}

extension RecordWriter {
    mutating func write(_ id: JobID) {
        write(id.sequence)
        write(id.nonce)
    }

    /// As differences, which are small, and so take a byte each.
    fileprivate mutating func write(sequences: [Int]) {
        var previous = 0
        write(sequences) { $0.write($1 - exchange(&previous, with: $1)) }
    }
}

extension RecordReader {
    mutating func jobID() throws -> JobID { JobID(sequence: try int(), nonce: try int()) }

    fileprivate mutating func sequences() throws -> [Int] {
        var sequence = 0
        return try list { reader in
            sequence &+= try reader.int()
            return sequence
        }
    }
}
