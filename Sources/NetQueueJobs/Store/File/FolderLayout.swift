import FoundationEssentials
import Glibc
import NetQueueSystem

// The layout of a FileJobStore's folder: which file holds each job and each metadata value.
extension LoggedFiles {
    private static let format = 2
    private static let jobSuffix = ".job"

    /// Opens the folder, and creates or migrates it. Its format is raised last, but before anything is logged.
    static func open(_ folder: QueueFolder, codec: StoreCodec, logFile: @escaping RedoLog.OpenFile) throws
        -> LoggedFiles
    {
        let path = folder.path
        let isCurrent = try hasCurrentFormat(in: path)
        for subfolder in ["jobs", "notes"] { try Files.createFolder(path + "/" + subfolder) }
        let log = try RedoLog(in: path, capacity: folder.logCapacity, openFile: logFile)
        let files = try LoggedFiles(in: folder, log: log, expectsLog: isCurrent) { name, contents in
            WatchdogProgress.advance()
            guard Files.folder(of: name) == "jobs", let stored = try head(at: path + "/" + name, codec: codec) else {
                return false
            }
            return try stored.revision > JobFile(data: contents, codec: codec).revision
        }
        guard !isCurrent else { return files }
        try folder.retryingOnFullDisk {
            try Files.replace(path + "/format", with: RecordWriter(version: format).checkedData)
        }
        return files
    }

    /// Visits the jobs in order of acceptance. An unreadable file is quarantined, and its job becomes a stub.
    func forEachJob(codec: StoreCodec, at now: QueueTime, _ visit: (QueuedJob) throws -> Void) throws {
        let quarantine = Quarantine(in: folder.path)
        var ids: [JobID] = []
        for name in try names(in: "jobs") {
            if let id = Self.id(ofFile: name) { ids.append(id) }
            WatchdogProgress.advance()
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
            let job =
                try loggedContents(of: path).map { try JobFile(data: $0, codec: codec).job }
                ?? Self.head(at: location(path), codec: codec)?.job
            if let job, job.id == id {
                try visit(job)
            } else {
                try quarantine.keep(location(path), as: .job)
                try visit(QueuedJob(damaged: id, partition: nil, state: .waiting, size: 0, at: now))
            }
        }
    }

    /// Sets aside the files that the store does not read, and which a conversion has therefore left as they were.
    func removeUnreadFiles(isJob: (JobID) throws -> Bool) throws {
        let jobs = try names(in: "jobs").filter { try Self.id(ofFile: $0).map(isJob) != true }.map { "jobs/" + $0 }
        let notes = try names(in: "notes").map { "notes/" + $0 }.filter { path in
            try Self.unlessDamaged { try read(path).map(MetadataFile.init) }?.name == nil
        }
        for path in jobs + notes {
            try Quarantine(in: folder.path).keep(location(path), as: .job)
            try commit([path: nil], mayUseHeadroom: true)
        }
    }

    /// Nil if the file is missing or damaged.
    func job(_ id: JobID, codec: StoreCodec) throws -> JobFile? {
        let file = try Self.unlessDamaged { try read(Self.path(of: id)).map { try JobFile(data: $0, codec: codec) } }
        return file?.job.id == id ? file : nil
    }

    /// A damaged value is returned as empty, so that the caller can tell it from one that was never set.
    func metadata(_ name: String) throws -> Data? {
        let value = try Self.unlessDamaged { () -> Data?? in
            guard let stored = try read(Self.path(ofMetadata: name)) else { return .some(nil) }
            return try MetadataFile(data: stored).value
        }
        return value ?? Data()
    }

    /// The intact values whose files hold their names, which those of format 1 do not.
    func namedMetadata() throws -> [String: Data] {
        var values: [String: Data] = [:]
        for file in try names(in: "notes") {
            let stored = try Self.unlessDamaged { try read("notes/" + file).map(MetadataFile.init) }
            if let stored, let name = stored.name { values[name] = stored.value }
        }
        return values
    }

    func commit(jobs: [JobID: JobFile?], metadata: [String: Data?], codec: StoreCodec) throws {
        var changes = FileChanges()
        for (id, file) in jobs { changes.updateValue(file?.data(codec: codec), forKey: Self.path(of: id)) }
        for (name, value) in metadata {
            let file = value.map { MetadataFile(name: name, value: $0) }
            changes.updateValue(file?.data, forKey: Self.path(ofMetadata: name))
        }
        try commit(changes, mayUseHeadroom: jobs.values.allSatisfy { $0 == nil })
    }

    private static func path(of id: JobID) -> String { "jobs/" + id.description + jobSuffix }
    private static func path(ofMetadata name: String) -> String { "notes/\(Digest(of: Data(name.utf8)))" }

    private static func id(ofFile name: String) -> JobID? {
        name.hasSuffix(jobSuffix) ? JobID(String(name.dropLast(jobSuffix.count))) : nil
    }

    private static func head(at path: String, codec: StoreCodec) throws -> JobFile.Head? {
        try unlessDamaged {
            let file = try File(path)
            return try JobFile.head(ofSize: file.size(), codec: codec) { try file.read(at: $0, count: $1) }
        }
    }

    /// Throws if the folder has a newer format.
    static func hasCurrentFormat(in folder: String) throws -> Bool {
        let path = folder + "/format"
        do {
            return try unlessDamaged { try Files.read(path).map { try RecordReader(checked: $0, version: format) } }?
                .version == format
        } catch RecordError.newerFormat(let found) {
            throw NewerFormatError(path: folder, found: found, supported: format)
        }
    }

    /// Returns nil if the file is missing or damaged. Other errors, such as running out of descriptors, are thrown.
    private static func unlessDamaged<Value>(_ read: () throws -> Value?) throws -> Value? {
        do {
            return try read()
        } catch RecordError.damaged {
            return nil
        } catch let error as SystemError where error.isMissingFile || error.isUnreadableBlock {
            return nil
        }
    }
}

/// The contents of one job's file.
///
///     length | head | request headers and body | response headers and body | head | length
///
/// The head holds the job's record and the sizes of the parts, under a checksum. It is there twice, so that one bad
/// block loses at most a payload, and never the job's lane or key. Payloads have their own checksums, and are
/// held here as they are stored.
struct JobFile {
    struct Head {
        /// Counts rewrites, so that an older version from the log never replaces a newer file.
        var revision: Int
        var job: QueuedJob
        fileprivate var partSizes: [Int?]
        fileprivate var size: Int
    }

    static let format = 1

    var revision = 0
    var job: QueuedJob
    var request: Payload?
    var response: Payload?

    subscript(part: JobPart) -> Payload? {
        get { part == .request ? request : response }
        set { if part == .request { request = newValue } else { response = newValue } }
    }

    func data(codec: StoreCodec) -> Data {
        let parts = [request?.encodedHeaders, request?.inlineBody, response?.encodedHeaders, response?.inlineBody]
        var writer = RecordWriter(version: Self.format)
        writer.write(revision)
        writer.write(codec.record(of: job))
        for part in parts { writer.write(optional: part?.count) }
        let head = writer.checkedData
        var data = Data(length: head.count) + head
        for case let part? in parts { data += part }
        return data + head + Data(length: head.count)
    }

    /// Reads whichever head of a file is intact. Throws a `RecordError` if neither is.
    static func head(ofSize size: Int, codec: StoreCodec, read: (_ offset: Int, _ count: Int) throws -> Data) throws
        -> Head
    {
        let room = size - Data.lengthSize
        guard room > 0 else { throw RecordError.damaged }
        do {
            guard let length = try read(0, Data.lengthSize).length, length <= room else { throw RecordError.damaged }
            return try head(from: read(Data.lengthSize, length), codec: codec)
        } catch RecordError.damaged {
            guard let length = try read(room, Data.lengthSize).length, length <= room else { throw RecordError.damaged }
            return try head(from: read(room - length, length), codec: codec)
        }
    }

    private static func head(from data: Data, codec: StoreCodec) throws -> Head {
        var reader = try RecordReader(checked: data, version: format)
        return Head(
            revision: try reader.int(), job: try codec.job(from: reader.data()),
            partSizes: try (0..<4).map { _ in try reader.optionalInt() }, size: data.count)
    }
}

extension JobFile {
    init(data: Data, codec: StoreCodec) throws {
        let head = try Self.head(ofSize: data.count, codec: codec) { data.dropFirst($0).prefix($1) }
        var rest = data.dropFirst(Data.lengthSize + head.size)
        let parts = head.partSizes.map { size -> Data? in
            guard let size, size >= 0 else { return nil }
            defer { rest = rest.dropFirst(size) }
            return Data(rest.prefix(size))
        }
        self.init(revision: head.revision, job: head.job)
        request = parts[0].map { Payload(encodedHeaders: $0, inlineBody: parts[1] ?? Data()) }
        response = parts[2].map { Payload(encodedHeaders: $0, inlineBody: parts[3] ?? Data()) }
    }
}

/// The contents of one metadata value's file: a checked record, twice, since damage would hide the value's name too.
private struct MetadataFile {
    private static let format = 2

    /// Nil in format 1, whose files have the record once.
    var name: String?
    var value: Data

    var data: Data {
        var writer = RecordWriter(version: Self.format)
        writer.write(value)
        writer.write(optional: name)
        let record = writer.checkedData
        return record + record
    }
}

extension MetadataFile {
    init(data: Data) throws {
        let readers = try [data.prefix(data.count / 2), data.suffix(data.count / 2), data].compactMap { record in
            try RecordError.nilIfDamaged { try RecordReader(checked: record, version: Self.format) }
        }
        var reader = try readers.first.orThrow(RecordError.damaged)
        value = try reader.data()
        name = reader.version > 1 ? try reader.optionalString() : nil
    }
}

// A fixed-width length prefix, 32 bits and big-endian, which can be read without parsing what surrounds it.
extension Data {
    static let lengthSize = 4

    init(length: Int) { self.init([24, 16, 8, 0].map { UInt8(truncatingIfNeeded: length >> $0) }) }

    var length: Int? { count < Self.lengthSize ? nil : prefix(Self.lengthSize).reduce(0) { $0 << 8 | Int($1) } }
}

/// Keeps copies of damaged files in `damaged/`. A copy that means lost jobs is reported until an operator removes it.
struct Quarantine {
    /// The raw value starts the name of the copy.
    enum Kind: String {
        /// Its job is in the queue, as `damaged`.
        case job
        case log
        /// It has the sequence number of another job, so it was left out.
        case stray
    }

    private let folder: String

    init(in storeFolder: String) { folder = storeFolder + "/damaged" }

    func keep(_ path: String, as kind: Kind) throws {
        do {
            let contents = try Files.read(path) ?? Data()
            try Files.createFolder(folder)
            try Files.replace("\(folder)/\(kind)-\(Digest(of: contents))", with: contents)
        } catch let error as SystemError where error.isDiskFull || error.isUnreadableBlock {
            // Failing to keep a copy must not stop the intact jobs from being delivered.
        }
    }

    func loss() throws -> StoreLoss? {
        let names = Files.exists(folder) ? try Files.names(in: folder) : []
        let causes = [
            (Kind.log, "part of the queue's log was damaged, so if the power failed too, recent changes may be lost"),
            (.stray, "a job's file was not from this queue, and was left out"),
        ].filter { kind, _ in names.contains { $0.hasPrefix(kind.rawValue) } }.map(\.1)
        return causes.isEmpty ? nil : StoreLoss(cause: causes.joined(separator: "; "), keptAt: folder)
    }
}

extension SystemError {
    /// Whether the disk or the file system's own checksum failed for this one file.
    var isUnreadableBlock: Bool { [EIO, EBADMSG, EUCLEAN].contains(code) }
}
