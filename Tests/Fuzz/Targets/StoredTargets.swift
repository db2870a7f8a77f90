import FoundationEssentials
import NetQueueCore
import NetQueueSystem

@testable import NetQueueCredentials
@testable import NetQueueJobs

extension FuzzTarget {
    /// Each input is given its right checksum, or no mutation would get as far as the fields.
    static let records = FuzzTarget(name: "records") {
        var job = QueuedJob(
            damaged: JobID(sequence: 7, nonce: 99), partition: nil, state: .waiting, size: 10,
            at: .init(microseconds: 5))
        for (option, text) in [(JobOption.lane, "till"), (.expire, "1h"), (.retryOn, "404"), (.priority, "-3")] {
            try job.options.set(option, to: text, named: option.rawValue)
        }
        job.history = [.init(at: Date(milliseconds: 1_800_000_000_000), status: 503, error: "busy")]
        job.response = .init(status: 200, body: StoredBody(inline: Data("ok".utf8)), isTruncated: false)
        let origins = [try RawURL("https://shop.example").origin]
        return [
            job.record, Payload(headers: [.contentType: "text/plain"], inlineBody: Data()).encodedHeaders,
            CredentialRecord(incarnation: "i", origins: origins, secret: .cookies(Cookies())).data,
        ].map { $0.dropLast(Digest(of: $0).data.count) }
    } check: { data in
        let record = data + Digest(of: data).data
        let job = try? QueuedJob(record: record)
        if let job {
            try require(try QueuedJob(record: job.record).record == job.record, "a job reads back")
            let file = JobFile(job: job, request: Payload(headers: [:], inlineBody: data)).data(codec: .plain)
            try require(
                try JobFile(data: file.dropLast(), codec: .plain).request?.inlineBody == data,
                "one head of a file is enough")
        }
        let credential = try? CredentialRecord(record)
        if let credential { try require(try CredentialRecord(credential.data) == credential, "a secret reads back") }
        let headers = try? Payload(encodedHeaders: record, inlineBody: Data()).headers()
        if let headers {
            try require(try Payload(headers: headers, inlineBody: Data()).headers() == headers, "headers read back")
        }
        return job != nil || credential != nil || headers != nil
    }

    /// Pages are tiny here, so that an input of a few hundred bytes is a log of several commits.
    static let writeAheadLog = FuzzTarget(name: "wal") {
        [log(commits: [false, true, true, false, true]), log(commits: [true, true, false])]
    } check: { data in
        guard WALCheck(data, pageSize: pageSize).hidesCommits else { return false }
        try require(data.count >= 32 + 24 + pageSize, "a commit takes a frame")
        try require(WALCheck(data + data, pageSize: pageSize).hidesCommits, "what follows cannot undo damage")
        return true
    }

    /// An input is parsed as a log's file as it is, and again with each sector's checksum made right, or no mutation
    /// would get as far as the labels. Then it is an entry itself, with one byte of its file changed.
    static let redoLog = FuzzTarget(name: "redo-log") {
        let lap = [Data(), Data(repeating: 1, count: 600), Data([2])]
        return [redoLog(of: lap), redoLog(of: Array(lap.prefix(2)))].map { $0.dropLast(3072) }
    } check: { data in
        var sealed = Data(data)
        sealed.withUnsafeMutableBytes { file in
            for index in 0..<file.count / LogFormat.sectorSize {
                let sector = file[index * LogFormat.sectorSize..<(index + 1) * LogFormat.sectorSize]
                CRC32.seal(UnsafeMutableRawBufferPointer(rebasing: sector), seed: UInt32(index))
            }
        }
        let parsed = [LogContents(parsing: data), LogContents(parsing: sealed)]
        for contents in parsed {
            try require(contents.entries.reduce(0) { $0 + $1.count } <= data.count, "parsing invents no bytes")
            try require(contents.end <= data.count / LogFormat.blockSize + 1, "the log ends within its file")
        }

        var file = redoLog(of: [Data(), data])
        let digest = Digest(of: data)
        file[Int(digest.high % UInt64(file.count))] ^= UInt8(truncatingIfNeeded: digest.low)
        try require(LogContents(parsing: file).entries == [data], "an entry survives one wrong byte")
        return !parsed[0].entries.isEmpty
    }

    static let redoEntries = FuzzTarget(name: "redo-entry") {
        let payload = Payload(headers: [:], inlineBody: Data("sale".utf8))
        return [
            redoEntry(of: [.job(record: Data(1...40)), .payload(payload, .request, sequence: 300)]),
            redoEntry(of: [
                .removal(sequence: 7), .payload(nil, .response, sequence: 1), .metadata(Data([1]), name: "n"),
            ]),
        ]
    } check: { data in
        guard let changes = try? RedoEntry.changes(in: data) else { return false }
        try require(try RedoEntry.changes(in: redoEntry(of: changes)) == changes, "an entry reads back")
        return true
    }

    private static func redoEntry(of changes: [RedoEntry.Change]) -> Data {
        var entry = RedoEntry()
        for change in changes { entry.add(change) }
        return entry.finish()
    }

    private static func redoLog(of entries: [Data]) -> Data {
        entries.reduce(into: Data()) { file, entry in
            let block = file.count / LogFormat.blockSize
            let label = LogFormat.Label(lap: 3, firstBlock: UInt32(block), length: UInt32(entry.count), tag: 9)
            var blocks = Data(count: label.blocks.count * LogFormat.blockSize)
            blocks.withUnsafeMutableBytes { LogFormat.encode(entry, as: label, from: block, into: $0) }
            file += blocks
        }
    }

    private static let pageSize = 8

    /// A sound log of a little-endian machine, by sqlite.org/fileformat.html, section 4.
    private static func log(commits: [Bool]) -> Data {
        var sum: [UInt32] = [0, 0]
        func checksum(adding fields: [UInt32]) -> [UInt32] {
            for index in stride(from: 0, to: fields.count, by: 2) {
                sum[0] &+= fields[index].byteSwapped &+ sum[1]
                sum[1] &+= fields[index + 1].byteSwapped &+ sum[0]
            }
            return sum
        }
        let salt: [UInt32] = [0x1234_5678, 0x9ABC_DEF0]
        var fields = [0x377F_0682, 3_007_000, UInt32(pageSize), 0] + salt
        fields += checksum(adding: fields)
        for (number, isCommit) in zip(UInt32(1)..., commits) {
            let head = [number, isCommit ? number : 0]
            let page = [number &* 0x9E37_79B9, ~number]
            fields += head + salt + checksum(adding: head + page) + page
        }
        return fields.reduce(Data()) { $0 + Data(length: Int($1)) }
    }
}
