import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The `file` backend: one plain file for each job, indexed by an in-memory SQLite store that is rebuilt at each start.
///
///     format        the layout's version
///     jobs/ID.job   a job with its small bodies; see JobFile
///     notes/        metadata, such as pauses
///     spool/        large bodies
///     log           the latest commits; RedoLog.append is where each is synced
///     keyring       only if the store is encrypted; see Keyring
///     damaged/      copies of unreadable files; see Quarantine
package final class FileJobStore: JobStore {
    private static let jobLimit = 100_000
    /// The disk space assumed for a job: its file takes whole blocks, and its directory entry may take another.
    private static let bytesPerJob = 8 << 10

    package private(set) var traits: StoreTraits

    private let codec: StoreCodec
    private var opened: LoggedFiles?
    /// Holds every job's record and the claims, but no payloads.
    private let index: SQLiteJobStore
    private var session: StoreSession
    /// What the current transaction has changed. Nil is a removal.
    private var stagedJobs: [JobID: JobFile?] = [:]
    private var stagedMetadata: [String: Data?] = [:]
    private var stagedSize = 0
    private var stagedCount = 0
    /// The disk's space, measured once in a transaction, since nothing is written to it before the commit.
    private var measuredSpace: (free: Int, total: Int)?
    private var isInTransaction = false

    /// Opens the store in `folder`, which is created if need be. Throws ``StoreInUse`` if another process has it.
    package convenience init(
        folder path: String, time: any TimeSource = SystemTime(), encryption: StoreEncryption = .off,
        logFile: @escaping RedoLog.OpenFile = DirectFile.init
    ) throws {
        // A newer format is refused before the folder is touched.
        _ = try LoggedFiles.hasCurrentFormat(in: path)
        let folder = try QueueFolder(path: path)
        let codec = try folder.prepare(for: encryption, spool: path + "/spool") { codec in
            let store = try FileJobStore(in: folder, codec: codec, time: time, logFile: logFile)
            try store.rewriteAll()
            try store.files.removeUnreadFiles { try store.jobs(.sequence($0.sequence), limit: 1).first?.id == $0 }
            try store.close()
        }
        try self.init(in: folder, codec: codec, time: time, logFile: logFile)
    }

    private init(in folder: QueueFolder, codec: StoreCodec, time: any TimeSource, logFile: @escaping RedoLog.OpenFile)
        throws
    {
        let path = folder.path
        let files = try LoggedFiles.open(folder, codec: codec, logFile: logFile)
        self.codec = codec
        opened = files
        session = try StoreSession(resuming: try files.metadata(StoreSession.metadataKey), time: time)
        let spool = try FileSpool(folder: path + "/spool", codec: codec)
        traits = StoreTraits(backend: "file", clock: session.clock, spool: spool)
        traits.folder = path
        traits.jobLimit = Self.jobLimit
        traits.recoveredAt = session.recoveredAt
        index = try SQLiteJobStore(in: SQLiteJobStore.memoryDatabase(), session: session, spool: traits.spool)

        var damage = DamageReport()
        try index.transaction {
            try files.forEachJob(codec: codec, at: session.clock.now) { job in
                try index.replace(nil, with: job)
                damage.add(job)
                WatchdogProgress.advance()
            }
        }
        traits.loss = try Quarantine(in: path).loss()
        try index.database.reportProgress(true)
        try files.folder.retryingOnFullDisk {
            try transaction(savingSession: true) { try JobStateMachine(store: self).repair(damage) }
        }
        try index.database.reportProgress(false)
    }

    private var files: LoggedFiles { get throws { try opened.orThrow(QueueError.stopped) } }

    package var changeCount: Int { index.changeCount + stagedCount }

    package func transaction(_ changes: () throws -> Void) throws { try transaction(savingSession: false, changes) }

    private func transaction(savingSession: Bool, _ changes: () throws -> Void) throws {
        let files = try files
        isInTransaction = true
        defer {
            isInTransaction = false
            measuredSpace = nil
            stagedJobs = [:]
            stagedMetadata = [:]
            stagedSize = 0
        }
        try index.transaction {
            try changes()
            guard savingSession || !stagedJobs.isEmpty || !stagedMetadata.isEmpty else { return }
            var updated = session
            if let record = updated.recordIfStale() { setMetadata(record, for: StoreSession.metadataKey) }
            try files.commit(jobs: stagedJobs, metadata: stagedMetadata, codec: codec)
            session = updated
        }
    }

    package func nextSequence() -> Int { index.nextSequence() }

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

    package func countUnfinished(label: String, after sequence: Int, limit: Int) throws -> (count: Int, last: Int?) {
        try index.countUnfinished(label: label, after: sequence, limit: limit)
    }

    package func payload(_ part: JobPart, of job: JobID) throws -> Payload? {
        codec.open(try file(of: job)?[part], part, of: job.sequence)
    }

    package func setPayload(_ payload: Payload?, _ part: JobPart, of id: JobID) throws {
        stagedCount += 1
        let found = try file(of: id) ?? jobs(.sequence(id.sequence), limit: 1).first.map { JobFile(job: $0) }
        guard var file = found, file.job.id == id else { return }
        file[part] = codec.seal(payload, part, of: id.sequence)
        index.remember(payload, part, of: id)
        stagedSize += payload.map { $0.encodedHeaders.count + $0.inlineBody.count } ?? 0
        stage(file)
    }

    package func claim(_ request: ClaimRequest) throws -> Claim {
        var claim = try index.claim(request)
        do {
            claim.jobs = try claim.jobs.map { ($0.job, try $0.payload ?? payload(.request, of: $0.job.id)) }
        } catch {
            for (job, _) in claim.jobs { _ = index.release(job.id) }
            throw error
        }
        return claim
    }

    package func release(_ job: JobID) -> Bool { index.release(job) }
    package func jobCounts() throws -> JobCounts { try index.jobCounts() }
    package func running() -> [Partition.ID: Int] { index.running() }

    package func metadata(_ name: String) throws -> Data? {
        try codec.metadata(name) { name in
            if let staged = stagedMetadata[name] { return staged }
            return try files.metadata(name)
        }
    }

    package func metadata(withPrefix prefix: String) throws -> [String: Data] {
        try codec.metadata(withPrefix: prefix) { prefix in
            var values = try files.namedMetadata()
            for (name, value) in stagedMetadata { values[name] = value }
            return values.filter { $0.key.utf8.starts(with: prefix.utf8) }
        }
    }

    package func setMetadata(_ value: Data?, for name: String) {
        stagedCount += 1
        codec.setMetadata(value, for: name) { stagedMetadata.updateValue($0, forKey: $1) }
    }

    /// Reports `full` unless the staged files will fit as well as the log, which cannot be reused until they do.
    package func space() -> StoreSpace {
        guard let folder = opened?.folder, folder.restoreReserve() else { return .full }
        guard let disk = measuredSpace ?? (try? Files.space(at: folder.path)), disk.total > 0 else { return .ample }
        if isInTransaction { measuredSpace = disk }
        let needed = 2 * (stagedSize + StoredBody.inlineLimit) + (stagedJobs.count + 1) * Self.bytesPerJob
        return disk.free < needed ? .full : .ample
    }

    package func compact() throws -> Bool { try index.compact() }

    package func close() throws {
        defer { opened = nil }
        session.end(leavingClaims: !index.running().isEmpty)
        try files.folder.retryingOnFullDisk { try transaction(savingSession: true) {} }
        try files.close()
        try index.close()
    }

    private func file(of id: JobID) throws -> JobFile? {
        if let staged = stagedJobs[id] { return staged }
        return try files.job(id, codec: codec)
    }

    private func stage(_ file: JobFile) {
        var file = file
        file.revision += 1
        stagedJobs[file.job.id] = file
    }
}
