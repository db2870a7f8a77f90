import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The jobs that have been found for a batch, with their bodies, before anything is stored.
struct BatchDraft: Sendable {
    let encoding: BatchEncoding
    let limit: BatchFill
    /// The most that a gzipped body may decode to.
    let largestDecoded: Int
    private(set) var entries: [BatchEntry] = []
    /// The first job for which there was no room.
    private(set) var next: JobID?
    /// When the latest of its jobs became free to go.
    private(set) var lastUnblockedAt = QueueTime.distantPast
    /// When the first of its jobs stops waiting for it to fill.
    private(set) var fillsUntil = QueueTime.distantFuture
    /// How many entries come before the first job in its lane that cannot join, if there is one.
    private var countBeforeGap: Int?
    private var size: Int
    private var lastPiece: Data?

    init(_ encoding: BatchEncoding, limit: BatchFill, largestDecoded: Int) {
        self.encoding = encoding
        self.limit = limit
        self.largestDecoded = largestDecoded
        size = encoding.joined([]).count
    }

    var room: BatchFill { BatchFill(count: limit.count - entries.count, size: limit.size - size) }
    var isFull: Bool { next != nil || room.count <= 0 || room.size <= 0 }
    /// Whether waiting could add to it.
    var canGrow: Bool { !isFull && countBeforeGap == nil }

    /// Notes that the next job in its lane cannot join.
    mutating func markGap() { countBeforeGap = countBeforeGap ?? entries.count }

    /// Leaves out the jobs that would overtake another in their lane. Only a batch that goes again whole may do that.
    mutating func endAtGap() { entries.removeLast(entries.count - (countBeforeGap ?? entries.count)) }

    /// Adds a job if there is room, as there always is for the first. Returns false if its body is damaged or not valid.
    mutating func offer(_ job: QueuedJob, body: Data?, isGzipped: Bool) -> Bool {
        guard next == nil else { return true }
        let decoded = isGzipped ? body.flatMap { Gzip.decompressed($0, upTo: largestDecoded) } : body
        guard let piece = decoded.flatMap(encoding.piece) else { return false }
        // Outside a lane, jobs are not found in the order of the body, so a line is taken to need its newline.
        let isSeparated =
            job.options.lane == nil && encoding.format == .lines
            ? lastPiece != nil && (piece.last != UInt8(ascii: "\n") || lastPiece?.last != UInt8(ascii: "\n"))
            : encoding.separator(between: lastPiece, and: piece) != nil
        let growth = piece.count + (isSeparated ? 1 : 0)
        guard entries.isEmpty || (room.count > 0 && growth <= room.size) else {
            next = job.id
            return true
        }
        entries.append(BatchEntry(id: job.id, key: job.key, piece: piece))
        size += growth
        if !piece.isEmpty { lastPiece = piece }
        lastUnblockedAt = max(lastUnblockedAt, job.unblockedAt)
        fillsUntil = min(fillsUntil, job.fillsUntil ?? .distantPast)
        return true
    }
}

/// Reads the jobs of a batch, encodes it, and stores who is in it.
///
/// The store's thread gets one page of jobs at a time, and bodies are decoded, checked and compressed on another.
struct BatchBuilder: Sendable {
    /// The bytes of bodies that one page may hold beyond those that are needed.
    private static let pageBytes = 1 << 20

    let committer: GroupCommitter
    /// How many members one transaction writes.
    let pageSize: Int

    /// Adds the jobs around a draft's leader that can join it. Nothing is written.
    ///
    /// A lane's leader is its head. Any other may have been claimed out of turn, so jobs on both sides are looked at.
    func fill(
        _ draft: inout BatchDraft, around leader: QueuedJob, headers: [Header], largestBody: Int,
        settings: QueueSettings
    ) async throws {
        var directions = [(partition: leader.partition, goesBack: false)]
        if leader.options.lane == nil {
            let partitions = [leader.partition, leader.partitionAcrossDuration(under: settings)].compactMap(\.self)
            directions = partitions.flatMap { [($0, true), ($0, false)] }
        }
        for (partition, goesBack) in directions where partition == leader.partition || !draft.isFull {
            var search = BatchSearch(
                around: leader, headers: headers, largestBody: largestBody, in: partition, goesBack: goesBack)
            while search.position != nil, draft.next == nil {
                try Task.checkCancellation()
                let page: [BatchCandidate]
                // In a transaction, a shared store answers the questions about a page's jobs without a query for each.
                (page, search) = try await committer.write { [search, room = max(0, draft.room.size)] machine in
                    var search = search
                    return (try machine.candidates(&search, room: room), search)
                }
                let countBefore = draft.entries.count
                let areAllValid = try await add(page, to: &draft, stoppingAtInvalid: leader.options.lane != nil)
                if !areAllValid { _ = search.passOver() }
                search.endPage(adding: draft.entries.count - countBefore)
                if search.isBlocked { draft.markGap() }
            }
        }
    }

    /// Offers jobs to a draft, and returns whether all of their bodies were valid.
    func add(_ page: [BatchCandidate], to draft: inout BatchDraft, stoppingAtInvalid: Bool) async throws -> Bool {
        var bodies: [Data?] = []
        for candidate in page { bodies.append(try await body(of: candidate)) }
        let work = page.reduce(0) { $0 + ($1.isGzipped ? draft.largestDecoded : $1.job.body.size) }
        let areAllValid: Bool
        (draft, areAllValid) = try await BlockingExecutor.compute(bytes: work) { [draft, bodies] in
            var draft = draft
            var areAllValid = true
            for (candidate, body) in zip(page, bodies) where areAllValid || !stoppingAtInvalid {
                if !draft.offer(candidate.job, body: body, isGzipped: candidate.isGzipped) { areAllValid = false }
            }
            return (draft, areAllValid)
        }
        return areAllValid
    }

    /// Stores a draft's membership and seals it. Returns the batch as it must be sent, or nil if its leader may not go.
    ///
    /// A job that has changed since it was found, as by being cancelled, is left out.
    func store(_ draft: BatchDraft, ledBy leader: QueuedJob) async throws -> EncodedBatch? {
        let entries = draft.entries.sorted { $0.id.sequence < $1.id.sequence }
        let whole = try await encode(entries, draft.encoding)
        var members: [BatchEntry] = []
        for start in stride(from: 0, to: entries.count, by: pageSize) {
            let step = try await committer.write {
                [earlier = members.count] machine -> (added: [BatchEntry], goesOn: Bool, isSealed: Bool)? in
                guard try start > 0 || machine.openBatch(ledBy: leader),
                    let (added, goesOn) = try machine.add(entries[start...].prefix(pageSize), toBatchOf: leader.id)
                else { return nil }
                let isWhole = earlier + added.count == entries.count
                return (added, goesOn, try isWhole && machine.seal(whole, ledBy: leader.id, next: draft.next))
            }
            guard let step else { return nil }
            if step.isSealed { return whole }
            members += step.added
            if !step.goesOn { break }
        }
        let rest = try await encode(members, draft.encoding)
        return try await committer.write { try $0.seal(rest, ledBy: leader.id, next: draft.next) } ? rest : nil
    }

    /// Builds a sealed batch again from its members. Nil if that does not give its key, as when one of them is damaged.
    func rebuild(_ batch: OpenBatch, sealedAs seal: OpenBatch.Seal, ledBy leader: JobID) async throws -> EncodedBatch? {
        var draft = BatchDraft(
            seal.encoding, limit: BatchFill(count: .max, size: .max),
            largestDecoded: BatchSettings.maxSizeRange.upperBound)
        while draft.entries.count < batch.members.count {
            try Task.checkCancellation()
            let sequences = batch.members.dropFirst(draft.entries.count).prefix(JobQueue.bulkSize)
            let page = try await committer.write { try $0.members(sequences, ofBatch: leader, room: Self.pageBytes) }
            guard let page, try await add(page, to: &draft, stoppingAtInvalid: true) else { return nil }
        }
        let encoded = try await encode(draft.entries, seal.encoding)
        return encoded.key == seal.key ? encoded : nil
    }

    private func encode(_ entries: [BatchEntry], _ encoding: BatchEncoding) async throws -> EncodedBatch {
        let work = entries.reduce(0) { $0 + $1.piece.count + $1.key.utf8.count }
        return try await BlockingExecutor.compute(bytes: work) { try EncodedBatch(entries, encoding) }
    }

    /// Nil if it is damaged. The job then fails when its own turn comes.
    private func body(of candidate: BatchCandidate) async throws -> Data? {
        do {
            let stored = candidate.job.body
            return try await committer.traits.spool.load(stored, from: candidate.payload).collect(upTo: stored.size)
        } catch  where error as? RecordError == .damaged || error is QueueError {
            return nil
        }
    }
}
