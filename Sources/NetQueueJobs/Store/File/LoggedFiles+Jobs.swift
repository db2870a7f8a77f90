import FoundationEssentials
import NetQueueSystem

// The layout of a FileJobStore's folder: which file holds what.

extension LoggedFiles {
    private static let format = 1

    static func openJobFolder(_ path: String) throws -> LoggedFiles {
        let isCurrent = try hasCurrentFormat(path + "/format")
        let folder = try QueueFolder(path: path)
        if !isCurrent { try Files.replace(path + "/format", with: RecordWriter(version: format).checkedData) }
        for subfolder in ["jobs", "notes"] { try Files.createFolder(path + "/" + subfolder) }
        return try LoggedFiles(in: folder) { name, image in
            LongWork.advance()
            guard Files.folder(of: name) == "jobs", let stored = try head(at: path + "/" + name) else { return false }
            return try stored.revision > JobFile(data: image).revision
        }
    }

    /// Visits the jobs in order of acceptance. One whose file cannot be read is given as a damaged stand-in.
    func forEachJob(at now: QueueTime, _ visit: (QueuedJob) throws -> Void) throws {
        let quarantine = Quarantine(in: folder.path)
        var ids: [JobID] = []
        for name in try names(in: "jobs") {
            if let id = JobFile.id(named: name) { ids.append(id) }
            LongWork.advance()
        }
        ids.sort { ($0.sequence, $0.nonce) < ($1.sequence, $1.nonce) }
        var last = 0
        for id in ids {
            let path = Self.path(of: id)
            guard id.sequence > last else {
                try quarantine.keep(location(path), as: .stray)
                continue
            }
            last = id.sequence
            let job = try loggedImage(of: path).map { try JobFile(data: $0).job } ?? Self.head(at: location(path))?.job
            if let job, job.id == id {
                try visit(job)
            } else {
                try quarantine.keep(location(path), as: .job)
                try visit(QueuedJob(damaged: id, partition: nil, state: .waiting, size: 0, at: now))
            }
        }
    }

    /// Nil if the file is missing or damaged.
    func job(_ id: JobID) throws -> JobFile? {
        let file = try Self.unlessDamaged { try read(Self.path(of: id)).map(JobFile.init) }
        return file?.job.id == id ? file : nil
    }

    /// A damaged note is empty, which its reader can tell from one that was never set.
    func metadata(_ name: String) throws -> Data? {
        let value = try Self.unlessDamaged { () -> Data?? in
            guard let stored = try read(Self.path(ofNote: name)) else { return .some(nil) }
            var reader = try RecordReader(checked: stored, version: Self.format)
            return try reader.data()
        }
        return value ?? Data()
    }

    func commit(jobs: [JobID: JobFile?], notes: [String: Data?]) throws {
        var changes = FileChanges()
        for (id, file) in jobs { changes.updateValue(file?.data, forKey: Self.path(of: id)) }
        for (name, value) in notes {
            var writer = RecordWriter(version: Self.format)
            writer.write(value ?? Data())
            changes.updateValue(value == nil ? nil : writer.checkedData, forKey: Self.path(ofNote: name))
        }
        try commit(changes, mayUseHeadroom: jobs.values.allSatisfy { $0 == nil })
    }

    private static func path(of id: JobID) -> String { "jobs/" + JobFile.name(of: id) }
    private static func path(ofNote name: String) -> String { "notes/\(Digest(of: Data(name.utf8)))" }

    private static func head(at path: String) throws -> JobFile.Head? {
        try unlessDamaged {
            let file = try File(path)
            return try JobFile.head(ofSize: file.size()) { try file.read(at: $0, count: $1) }
        }
    }

    private static func hasCurrentFormat(_ path: String) throws -> Bool {
        do {
            return try unlessDamaged { try Files.read(path).map { try RecordReader(checked: $0, version: format) } }
                != nil
        } catch RecordError.newerFormat(let found) {
            throw NewerFormatError(path: Files.folder(of: path), found: found, supported: format)
        }
    }

    /// Gives nil for faults of the one file. Others, such as a lack of descriptors, say nothing about it.
    private static func unlessDamaged<Value>(_ read: () throws -> Value?) throws -> Value? {
        do {
            return try read()
        } catch RecordError.damaged {
            return nil
        } catch let error as SystemError where error.isMissingFile || error.isUnreadableSpot {
            return nil
        }
    }
}
