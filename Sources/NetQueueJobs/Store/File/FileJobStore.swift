import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Jobs in plain files, one for each. They are the truth: the index is built from them at each start, in memory.
///
///     format        the layout's version
///     jobs/ID.job   a job with its small bodies; see JobFile
///     notes/        pauses and the like
///     spool/        large bodies
///     log-…         the latest changes; see LoggedFiles
///     damaged/      copies of what could not be read
package final class FileJobStore: JobStore {
    private static let jobLimit = 100_000
    /// A job's file takes whole blocks, and so may the folder's entry for it.
    private static let roomPerJob = 8 << 10

    package private(set) var traits: StoreTraits

    private var opened: LoggedFiles?
    /// Has every job's record and the claims, and no payloads.
    private let index: SQLiteJobStore
    private var session: StoreSession
    private var lastSequence = 0
    /// What the current transaction has changed. Nil is a removal.
    private var stagedJobs: [JobID: JobFile?] = [:]
    private var stagedNotes: [String: Data?] = [:]
    private var stagedSize = 0

    /// Opens the store in `folder`, which is created if need be. Throws ``StoreInUse`` if another process has it.
    package init(folder path: String, time: any TimeSource = SystemTime()) throws {
        let files = try LoggedFiles.openJobFolder(path)
        opened = files
        session = try StoreSession(resuming: try files.metadata(StoreSession.metadataKey), time: time)
        traits = StoreTraits(backend: "file", clock: session.clock, spool: try FileSpool(folder: path + "/spool"))
        (traits.folder, traits.jobLimit, traits.recoveredAt) = (path, Self.jobLimit, session.recoveredAt)
        index = try SQLiteJobStore.index(session: session, spool: traits.spool)

        var survey = DamageReport()
        try index.transaction {
            try files.forEachJob(at: session.clock.now) { job in
                try index.replace(nil, with: job)
                survey.add(job)
                lastSequence = job.id.sequence
                LongWork.advance()
            }
        }
        traits.loss = try Quarantine(in: path).loss()
        try index.reportProgress(true)
        try retryingOnFullDisk { try transaction(renewingSession: true) { try JobStateMachine(store: self).repair(survey) } }
        try index.reportProgress(false)
    }

    private var files: LoggedFiles { get throws { try opened.orThrow(QueueError.stopped) } }

    package func transaction(_ changes: () throws -> Void) throws { try transaction(renewingSession: false, changes) }

    private func transaction(renewingSession: Bool, _ changes: () throws -> Void) throws {
        let files = try files
        defer { (stagedJobs, stagedNotes, stagedSize) = ([:], [:], 0) }
        try index.transaction {
            try changes()
            guard renewingSession || !stagedJobs.isEmpty || !stagedNotes.isEmpty else { return }
            var renewed = session
            if let note = renewed.renewal() { setMetadata(note, for: StoreSession.metadataKey) }
            try files.commit(jobs: stagedJobs, notes: stagedNotes)
            session = renewed
        }
    }

    package func nextSequence() -> Int {
        lastSequence += 1
        return lastSequence
    }

    package func replace(_ old: QueuedJob?, with new: QueuedJob?) throws {
        try index.replace(old, with: new)
        guard let new else {
            if let old { stagedJobs.updateValue(nil, forKey: old.id) }
            return
        }
        var file = try old.flatMap { try self.file(of: $0.id) } ?? JobFile(job: new)
        file.job = new
        stage(file)
    }

    package func jobs(_ query: JobQuery, limit: Int) throws -> [QueuedJob] { try index.jobs(query, limit: limit) }

    package func page(after sequence: Int, states: Set<JobState>, limit: Int) throws -> (jobs: [QueuedJob], last: Int?)
    {
        try index.page(after: sequence, states: states, limit: limit)
    }

    package func payload(_ part: JobPart, of job: JobID) throws -> Payload? { try file(of: job)?[part] }

    package func setPayload(_ payload: Payload?, _ part: JobPart, of id: JobID) throws {
        let found = try file(of: id) ?? jobs(.sequence(id.sequence), limit: 1).first.map { JobFile(job: $0) }
        guard var file = found, file.job.id == id else { return }
        file[part] = payload
        stagedSize += payload.map { $0.encodedHeaders.count + $0.inlineBody.count } ?? 0
        stage(file)
    }

    package func claim(_ request: ClaimRequest) throws -> Claim {
        var claim = try index.claim(request)
        do {
            claim.jobs = try claim.jobs.map { ($0.job, try payload(.request, of: $0.job.id)) }
        } catch {
            for (job, _) in claim.jobs { _ = index.release(job.id) }
            throw error
        }
        return claim
    }

    package func release(_ job: JobID) -> Bool { index.release(job) }
    package func jobCounts() -> JobCounts { index.jobCounts() }
    package func running() -> [Partition.ID: Int] { index.running() }

    package func metadata(_ name: String) throws -> Data? {
        if let staged = stagedNotes[name] { return staged }
        return try files.metadata(name)
    }

    package func setMetadata(_ value: Data?, for name: String) { stagedNotes.updateValue(value, forKey: name) }

    /// A job is refused unless its file will fit too, since the log cannot be emptied until it does.
    package func space() -> StoreSpace {
        guard let folder = opened?.folder, folder.restoreReserve() else { return .full }
        guard let disk = try? Files.space(at: folder.path), disk.total > 0 else { return .ample }
        let needed = 2 * (stagedSize + StoredBody.inlineLimit) + (stagedJobs.count + 1) * Self.roomPerJob
        return disk.free < needed ? .full : .ample
    }

    package func compact() throws -> Bool { try index.compact() }

    package func close() throws {
        defer { opened = nil }
        session.end(leavingClaims: !index.running().isEmpty)
        try retryingOnFullDisk {
            try transaction(renewingSession: true) {}
            try files.checkpoint()
        }
        try index.close()
    }

    private func file(of id: JobID) throws -> JobFile? {
        if let staged = stagedJobs[id] { return staged }
        return try files.job(id)
    }

    private func stage(_ file: JobFile) {
        var file = file
        file.revision += 1
        stagedJobs[file.job.id] = file
    }

    private func retryingOnFullDisk(_ work: () throws -> Void) throws {
        do {
            try work()
        } catch  where error.meansDiskFull {
            try files.folder.spendReserve()
            try work()
        }
    }
}
