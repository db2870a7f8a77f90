import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueSystem

/// Validates an import's lines as they arrive, and keeps them in a temporary file until `Importer` queues them.
///
/// The actor runs on its own thread, since both parsing a large file and writing it would block the event loop.
actor StagedImport {
    typealias Numbered = (number: Int, line: ImportLine)

    /// The lines of one batch are queued in one transaction, for which other callers have to wait.
    private static let batchLimit = (lines: 128, bytes: 1 << 20)

    private struct StagedLine {
        var number: Int
        var object: Data
        var longBody: Range<Int>
    }

    private(set) var estimate = ImportSpaceEstimate()
    /// The ids that some line names in `after`.
    private(set) var parents: Set<String> = []
    /// Each batch's byte range in the file.
    private(set) var batches: [Range<Int>] = []

    private let executor: BlockingExecutor
    private let queue: JobQueue
    private let file: any AppendOnlyFile
    private var size = 0
    private var text = TextDecoder()
    private var splitter = JSONObjectSplitter()
    private var longBody: (start: Int, base64: StreamingBase64Decoder?)?
    private var batch: [StagedLine] = []
    private var batchSize = 0

    nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }

    init(for queue: JobQueue, in folder: ScratchFolder) async throws {
        let executor = try BlockingExecutor(name: "netqueue-import")
        file = try await executor.run { try folder.makeFile() }
        self.executor = executor
        self.queue = queue
    }

    /// Takes more of the upload. An error names the bad line.
    func add(_ chunk: Data, isLast: Bool = false) throws {
        // Move the splitter into a local, since its callback also mutates `self`. The reset avoids copying its buffer.
        var splitter = splitter
        self.splitter = JSONObjectSplitter()
        defer { self.splitter = splitter }
        do {
            try splitter.feed(try text.decode(chunk, isLast: isLast)) { try stage($0, from: $1) }
            guard isLast else { return }
            try splitter.finish()
            try endBatch()
        } catch QueueError.tooLarge(let reason) {
            throw InputError("line \(splitter.line): \(reason)")
        } catch let error as InputError {
            throw InputError("line \(splitter.line): \(error)")
        } catch  where error.meansDiskFull {
            throw QueueError.diskFull
        }
    }

    func lines(in batch: Range<Int>) throws -> [Numbered] {
        var reader = try RecordReader(checked: try file.read(at: batch.lowerBound, count: batch.count), version: 1)
        return try reader.list { reader in
            let number = try reader.int()
            let object = try reader.data()
            let body = stored(try reader.int()..<reader.int())
            return (number, try ImportLine(ImportLine.fields(in: object), longBody: body, at: Date()))
        }
    }

    private func stage(_ piece: JSONObjectSplitter.Piece, from number: Int) throws {
        switch piece {
        case .body(let text, let isBase64):
            if longBody == nil { longBody = (size, isBase64 ? StreamingBase64Decoder() : nil) }
            try extendBody(with: text, isLast: false)
        case .object(let object):
            let fields = try ImportLine.fields(in: object)
            if let body = longBody {
                guard let tail = fields[body.base64 == nil ? "body" : "body_base64"]?.string else {
                    throw ImportLine.severalBodies
                }
                try extendBody(with: Data(tail.utf8), isLast: true)
            }
            let range = (longBody.take()?.start ?? size)..<size
            try check(ImportLine(fields, longBody: stored(range), at: Date()))
            batch.append(StagedLine(number: number, object: object, longBody: range))
            batchSize += object.count
            if batch.count >= Self.batchLimit.lines || batchSize >= Self.batchLimit.bytes { try endBatch() }
        }
    }

    private func check(_ line: ImportLine) throws {
        var job = line.job
        // With a prior state the check allows a missing credential. That suits an exported job, since credentials are
        // never exported, but in a hand-written line it is a mistake.
        if !line.isExported { job.priorState = nil }
        try queue.check(job)
        try estimate.add(line.job, settings: queue.settings)
        parents.formUnion(line.parents)
    }

    private func extendBody(with text: Data, isLast: Bool) throws {
        do {
            try append(longBody?.base64?.decode(text, isLast: isLast) ?? text)
        } catch let error as InputError {
            throw InputError("body_base64: \(error)")
        }
    }

    private func endBatch() throws {
        guard !batch.isEmpty else { return }
        var writer = RecordWriter(version: 1)
        writer.write(batch) { writer, entry in
            writer.write(entry.number)
            writer.write(entry.object)
            writer.write(entry.longBody.lowerBound)
            writer.write(entry.longBody.upperBound)
        }
        let start = size
        try append(writer.checkedData)
        batches.append(start..<size)
        batch = []
        batchSize = 0
    }

    private func append(_ data: Data) throws {
        try file.write(data)
        size += data.count
    }

    private func stored(_ range: Range<Int>) -> RawBody? { range.isEmpty ? nil : RawBody(file: file, range: range) }
}
