import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

/// Rebuilds the damaged database of a ``SQLiteJobStore`` from whatever can still be read, at startup or while running.
///
/// The damaged files are kept unchanged under `damaged/`, and a copy is read. Records and payloads, which have their
/// own checksums, and metadata are carried over, and the log is replayed onto them; indexes and counts are rebuilt. A
/// crash at any point leaves either the old database and log, to be recovered again, or the new database.
struct DatabaseRecovery {
    static let reportName = "report.txt"

    let folder: QueueFolder
    let log: RedoLog
    let time: any TimeSource
    var codec = StoreCodec.plain
    /// The running jobs. Their versions in memory take the place of the stored ones.
    var claimed: [Int: QueuedJob] = [:]

    private var path: String { JobDatabase.path(in: folder) }
    private var copyPath: String { Self.copyPath(in: folder) }
    private var draftPath: String { Self.draftPath(in: folder) }
    private var finishedPath: String { path + ".salvaged" }

    private static func copyPath(in folder: QueueFolder) -> String { JobDatabase.path(in: folder) + ".copy" }
    static func draftPath(in folder: QueueFolder) -> String { JobDatabase.path(in: folder) + ".new" }

    /// The report of the latest recovery, until an operator removes its files.
    static func loss(in folder: String) throws -> StoreLoss? {
        let kept = folder + "/damaged"
        guard Files.exists(kept), let latest = try Files.names(in: kept).max() else { return nil }
        let report = try? Files.read("\(kept)/\(latest)/\(reportName)")
        return StoreLoss(
            cause: report.map { String(decoding: $0, as: UTF8.self).trimmed } ?? "jobs may be lost", keptAt: kept)
    }

    /// Rebuilds the database and swaps it in. No connection to it may be open.
    func run(because cause: String) throws {
        try folder.releaseReserve()
        try Self.removeWorkingFiles(in: folder)
        defer {
            // After a failure, such as a full disk, the working copies must not keep using space.
            try? Self.removeWorkingFiles(in: folder)
            _ = folder.restoreReserve()
        }
        let (saved, unreadable) = try rebuild(from: try openCopy())
        let report =
            "the job database was set aside, since \(cause). \(saved.counting("job")) could be read from it"
            + (unreadable > 0 ? "; \(unreadable) more could not" : "")
            + ", and other jobs, and any pauses, may be lost\n"
        try quarantine(report: report)
        try Files.move(draftPath, to: finishedPath)
        try Files.syncFolder(folder.path)
        try finish()
    }

    /// Renames a completely rebuilt database (`jobs.db.salvaged`) into place, if there is one.
    func finish() throws {
        guard Files.exists(finishedPath) else { return }
        // The new database has the log's changes, and a replay would undo the repairs that came after them.
        try log.erase()
        try JobDatabase.renameFirstSpool(in: folder)
        // The old database's journal must be gone for good first, or SQLite would apply it to the new one.
        for suffix in JobDatabase.journalSuffixes { try Files.remove(path + suffix) }
        try Files.syncFolder(folder.path)
        try Files.move(finishedPath, to: path)
        try Files.syncFolder(folder.path)
    }

    static func removeWorkingFiles(in folder: QueueFolder) throws {
        for name in [copyPath(in: folder), draftPath(in: folder)] {
            for suffix in [""] + JobDatabase.journalSuffixes { try Files.remove(name + suffix) }
        }
    }

    /// Hard-links the damaged files into `damaged/`. Spooled bodies too, or those of lost jobs would be removed as
    /// orphans.
    private func quarantine(report: String) throws {
        let kept =
            "\(folder.path)/damaged/\(RFC3339.format(time.now).filter { $0 != ":" })-\(SecureRandom.bytes(2).hex)"
        try Files.createFolder(kept)
        for suffix in [""] + JobDatabase.journalSuffixes where Files.exists(path + suffix) {
            let target = "\(kept)/jobs.db\(suffix)"
            if link(path + suffix, target) != 0 { try Files.copy(path + suffix, to: target) }
        }
        // The log's file is about to be erased, so a link would not preserve it, and the copy must be durable.
        if Files.exists(log.path) {
            let copy = "\(kept)/\(RedoLog.fileName)"
            try Files.copy(log.path, to: copy)
            try File(copy).sync()
        }
        for spool in JobDatabase.existingSpools(in: folder) {
            for name in try Files.names(in: spool) {
                link("\(spool)/\(name)", "\(kept)/body-\(name)")
                WatchdogProgress.advance()
            }
        }
        try Files.replace(kept + "/" + Self.reportName, with: Data(report.utf8))
    }

    /// Opens a copy of the database, after restoring what is the same in every one: the header and the schema.
    /// Throws for a newer release's store, since rebuilding it would drop data that this release does not know.
    private func openCopy() throws -> SQLiteConnection {
        if Files.exists(path) { try Files.copy(path, to: copyPath) } else { try Files.replace(copyPath, with: Data()) }
        for suffix in JobDatabase.journalSuffixes where Files.exists(path + suffix) {
            try Files.copy(path + suffix, to: copyPath + suffix)
        }
        try nilIfCorrupt { try JobDatabase.rollBackHotJournal(of: copyPath) }
        var header = [UInt8](try File(copyPath).read(at: 0, count: 100))
        if header.count == 100 {
            try JobDatabase.refuseIfNewer(format: JobDatabase.formatInHeader(of: copyPath), at: path)
            // SQLite reads a WAL that it finds, whatever the header says.
            let fixed = JobDatabase.fixedHeader(inWALMode: false)
            header.replaceSubrange(0..<fixed.count, with: fixed)
            // The schema's format, and the text's encoding.
            header.replaceSubrange(44..<48, with: [0, 0, 0, 4])
            header.replaceSubrange(56..<60, with: [0, 0, 0, 1])
            try File(copyPath, flags: O_WRONLY).write(Data(header))
        }

        let copy = try SQLiteConnection(path: copyPath)
        copy.skipCheckpointOnClose()
        copy.reportProgress(true)
        try nilIfCorrupt {
            try copy.execute(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA writable_schema = ON; PRAGMA cell_size_check = ON")
            // A WAL may hold a later format than the file's header does.
            let format = try copy.statement("PRAGMA user_version").first { $0.int(0) } ?? 0
            try JobDatabase.refuseIfNewer(format: format, at: path)
            let found = try JobDatabase.schema(of: copy)
            for (index, row) in try JobDatabase.expectedSchema(version: JobSchema.migrations.count).enumerated()
            where !found.contains(row) {
                try copy.statement("UPDATE sqlite_schema SET type = ?, name = ?, tbl_name = ?, sql = ? WHERE rowid = ?")
                    .bind(row[0]).bind(row[1]).bind(row[2]).bind(row[3]).bind(index + 1).run()
            }
            try copy.execute("PRAGMA writable_schema = RESET; PRAGMA writable_schema = ON")
        }
        return copy
    }

    private func rebuild(from copy: SQLiteConnection) throws -> (saved: Int, unreadable: Int) {
        let metadata =
            try nilIfCorrupt { try copy.statement("SELECT name, value FROM notes").all { ($0.string(0), $0.data(1)) } }
            ?? []
        let logged = try log.entries().entries.flatMap { entry in
            try RecordError.nilIfDamaged { try RedoEntry.changes(in: entry) } ?? []
        }
        let changes = metadata.map { RedoEntry.Change.metadata($1, name: $0) } + logged
        // If its metadata is lost, the last session counts as a crash, which is the safe assumption.
        var storedSession = Data()
        for case .metadata(let value?, StoreSession.metadataKey) in changes { storedSession = value }
        var session = try StoreSession(resuming: storedSession, time: time)
        if log.isBlank || log.damage != nil { session.assumeCrash() }

        let draft = try JobDatabase.connect(to: draftPath, cacheSize: folder.logCapacity)
        draft.reportProgress(true)
        try JobDatabase.useRollbackJournal(in: draft, keeping: 0)
        let store = try SQLiteJobStore(in: draft, codec: codec, session: session)
        try copyJobs(from: copy, to: store)
        try store.replay(changes)
        let counts = try repair(store)
        try store.close()
        return counts
    }

    private func copyJobs(from copy: SQLiteConnection, to store: SQLiteJobStore) throws {
        var claimedToCopy = claimed
        var reader = DamagedRowReader(database: copy, codec: codec, now: store.traits.clock.now)
        while case let jobs = try reader.next(), case let batch = jobs.isEmpty ? Array(claimedToCopy.values) : jobs,
            !batch.isEmpty
        {
            try store.transaction {
                for found in batch {
                    var job = claimedToCopy.removeValue(forKey: found.id.sequence) ?? found
                    job.isClaimed = false
                    try store.replace(nil, with: job)
                    for part in [JobPart.request, .response] {
                        let payload = try nilIfCorrupt { try JobSchema.payload(part, of: job.id, in: copy) }
                        guard let payload = codec.open(payload ?? nil, part, of: job.id.sequence) else { continue }
                        try store.setPayload(payload, part, of: job.id)
                    }
                    WatchdogProgress.advance()
                }
            }
        }
    }

    /// Fails the jobs that cannot be read, and moves on those that waited for lost ones.
    private func repair(_ store: SQLiteJobStore) throws -> (saved: Int, unreadable: Int) {
        var damage = DamageReport()
        var saved = 0
        var unreadable = 0
        var position: Int? = 0
        while let after = position {
            let page = try store.page(after: after, states: [], limit: 500)
            for job in page.jobs {
                if claimed[job.id.sequence] == nil { damage.add(job) }
                if job.isDamaged { unreadable += 1 } else { saved += 1 }
            }
            position = page.last
        }
        try store.transaction { try JobStateMachine(store: store).repair(damage) }
        return (saved, unreadable)
    }
}

/// Reads the jobs of a damaged database in order, stepping over the pages that SQLite refuses.
private struct DamagedRowReader {
    /// How many row ids are tried one by one, with no hint of another job, before giving up.
    private static let maxBlindSteps = 20000

    let database: SQLiteConnection
    let codec: StoreCodec
    let now: QueueTime
    var position = 0

    /// The next batch of jobs, which is empty at the end.
    mutating func next() throws -> [QueuedJob] {
        // With ">", SQLite would look at the row before, and so fail again for the first row after a bad page.
        let sql =
            "SELECT \(JobSchema.stubColumns), record FROM jobs WHERE sequence >= ? ORDER BY sequence LIMIT 500"
        var jobs: [QueuedJob] = []
        var blindSteps = 0
        while blindSteps < Self.maxBlindSteps {
            WatchdogProgress.advance()
            let isClean =
                try nilIfCorrupt { try database.statement(sql).bind(position + 1).scan { try read($0, into: &jobs) } }
                != nil
            if isClean || !jobs.isEmpty { break }
            // Each job has a request, so that table says where the next one would be.
            let hint = try nilIfCorrupt {
                try database.statement("SELECT min(sequence) FROM requests WHERE sequence > ?").bind(position + 1)
                    .first { $0.optionalInt(0) }
            }
            if let next = hint?.flatMap(\.self), (position + 2..<1 << 60).contains(next) {
                position = next - 1
            } else {
                position += 1
                blindSteps += 1
            }
        }
        return jobs
    }

    /// Uses the sequence number in the record, so that a job with a damaged row id is still read.
    private mutating func read(_ row: SQLiteStatement.Row, into jobs: inout [QueuedJob]) throws -> Bool {
        let job =
            try codec.jobUnlessDamaged(row.data(JobSchema.stubColumnCount))
            ?? JobSchema.stub(in: row, codec: codec, at: now) { _ in nil }
        // A row that is damaged throughout may have any number, and following it could skip all the rest.
        if (position + 1..<1 << 60).contains(job.id.sequence), !job.isDamaged || hasRequest(job.id) {
            position = job.id.sequence
            jobs.append(job)
        }
        return true
    }

    private func hasRequest(_ id: JobID) -> Bool { (try? JobSchema.payload(.request, of: id, in: database)) != nil }
}

/// Runs a read of a damaged database, and returns nil if SQLite rejects it. A full or failing disk still throws.
@discardableResult
private func nilIfCorrupt<Value>(_ read: () throws -> Value) throws -> Value? {
    do {
        return try read()
    } catch let error as SQLiteError where !error.isDiskFull && !error.isSystemFault {
        return nil
    }
}
