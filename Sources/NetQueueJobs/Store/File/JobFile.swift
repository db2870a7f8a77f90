import FoundationEssentials
import NetQueueSystem

/// The contents of one job's file.
///
///     length | head | request headers and body | response headers and body | head | length
///
/// The head holds the job's record and the sizes of the parts, under a checksum. It is there twice, so that one bad
/// spot costs at most a payload, and the job still knows its lane and its key. Payloads have their own checksums.
struct JobFile {
    struct Head {
        /// Counts rewrites, so that an older version from the log never replaces a newer file.
        var revision: Int
        var job: QueuedJob
        fileprivate var partSizes: [Int?]
        fileprivate var size: Int
    }

    static let format = 1
    private static let suffix = ".job"

    var revision = 0
    var job: QueuedJob
    var request: Payload?
    var response: Payload?

    static func name(of id: JobID) -> String { id.description + suffix }
    static func id(named name: String) -> JobID? {
        name.hasSuffix(suffix) ? JobID(String(name.dropLast(suffix.count))) : nil
    }

    subscript(part: JobPart) -> Payload? {
        get { part == .request ? request : response }
        set { if part == .request { request = newValue } else { response = newValue } }
    }

    var data: Data {
        let parts = [request?.encodedHeaders, request?.inlineBody, response?.encodedHeaders, response?.inlineBody]
        var writer = RecordWriter(version: Self.format)
        writer.write(revision)
        writer.write(job.record)
        for part in parts { writer.write(optional: part?.count) }
        let head = writer.checkedData
        var data = Data(length: head.count) + head
        for case let part? in parts { data += part }
        return data + head + Data(length: head.count)
    }

    /// Reads whichever head of a file is intact. Throws a `RecordError` if neither is.
    static func head(ofSize size: Int, read: (_ offset: Int, _ count: Int) throws -> Data) throws -> Head {
        let room = size - Data.lengthSize
        guard room > 0 else { throw RecordError.damaged }
        do {
            guard let length = try read(0, Data.lengthSize).length, length <= room else { throw RecordError.damaged }
            return try head(from: read(Data.lengthSize, length))
        } catch RecordError.damaged {
            guard let length = try read(room, Data.lengthSize).length, length <= room else { throw RecordError.damaged }
            return try head(from: read(room - length, length))
        }
    }

    private static func head(from data: Data) throws -> Head {
        var reader = try RecordReader(checked: data, version: format)
        return Head(
            revision: try reader.int(), job: try QueuedJob(record: reader.data()),
            partSizes: try (0..<4).map { _ in try reader.optionalInt() }, size: data.count)
    }
}

extension JobFile {
    init(data: Data) throws {
        let head = try Self.head(ofSize: data.count) { data.dropFirst($0).prefix($1) }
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

// Lengths that have to be found without parsing what is around them: 32 bits, big-endian.
extension Data {
    static let lengthSize = 4

    init(length: Int) { self.init([24, 16, 8, 0].map { UInt8(truncatingIfNeeded: length >> $0) }) }

    var length: Int? { count < Self.lengthSize ? nil : prefix(Self.lengthSize).reduce(0) { $0 << 8 | Int($1) } }
}
