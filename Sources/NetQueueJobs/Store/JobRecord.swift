import FoundationEssentials
import NetQueueCore
import NetQueueSystem

// A job's stored record and payloads, encoded the same way by every backend, with a checksum. A record of format 2 is
// one of format 1 followed by its `JobSections`. Decoding does not validate options, since a later release may have
// tightened a limit after the job was accepted.

/// The headers of a request or a response, and its body if that is small, as a store keeps them.
package struct Payload: Equatable, Sendable {
    static let format = 1

    /// Includes a checksum of the headers. The body's digest is in the job's record.
    package var encodedHeaders: Data
    package var inlineBody: Data

    package init(encodedHeaders: Data, inlineBody: Data) {
        self.encodedHeaders = encodedHeaders
        self.inlineBody = inlineBody
    }

    package init(headers: Headers, inlineBody: Data) {
        var writer = RecordWriter(version: Self.format)
        writer.write(headers)
        self.init(encodedHeaders: writer.checkedData, inlineBody: inlineBody)
    }

    package func headers() throws -> Headers {
        var reader = try RecordReader(checked: encodedHeaders, version: Self.format)
        return try reader.headers()
    }
}

extension QueuedJob {
    static let format = 2

    package var record: Data {
        let settings = options.settings
        // Release 0.1.0 leaves a newer format alone, but would fail a job as damaged for an option that it does not know.
        let fitsFormat1 = !hasSections && settings.allSatisfy { $0.option.isInFormat1 }
        var writer = RecordWriter(version: fitsFormat1 ? 1 : Self.format)
        writer.write(id.sequence)
        writer.write(id.nonce)
        partition.write(to: &writer)
        writer.write(method.rawValue)
        writer.write(path)
        writer.write(settings) { writer, setting in
            writer.write(setting.option.rawValue)
            writer.write(setting.text)
        }
        writer.write(createdAt.milliseconds)
        body.write(to: &writer)
        writer.write(size)
        for time in [unblockedAt, due, notBefore] { writer.write(time.microseconds) }
        for time in [expiresAt, endedAt, conflictSince] { writer.write(optional: time?.microseconds) }
        writer.write(state.rawValue)
        writer.write(optional: reason?.rawValue)
        writer.write(optional: note)
        for number in [attempts, attemptsBeforeRetry, waits.rawValue, pendingAction?.rawValue ?? 0] {
            writer.write(number)
        }
        for flag in [isSending, mayHaveBeenSeen, isSuperseded] { writer.write(flag) }
        writer.write(history) { writer, attempt in
            writer.write(attempt.at.milliseconds)
            writer.write(optional: attempt.status)
            writer.write(optional: attempt.error)
        }
        writer.write(optional: response?.status)
        if let response {
            response.body.write(to: &writer)
            writer.write(response.isTruncated)
        }
        if !fitsFormat1 { sections.write(to: &writer) }
        return writer.checkedData
    }

    /// Decodes a record, or returns nil if it is damaged. A record from a newer release throws.
    package static func unlessDamaged(_ record: Data) throws -> QueuedJob? {
        try RecordError.nilIfDamaged { try QueuedJob(record: record) }
    }

    package init(record: Data) throws {
        var reader = try RecordReader(checked: record, version: Self.format)
        self.init(
            id: JobID(sequence: try reader.int(), nonce: try reader.int()), partition: try Partition(from: &reader),
            method: HTTPMethod(rawValue: try reader.string()), path: try reader.string(), options: try reader.options(),
            createdAt: Date(milliseconds: try reader.int()), body: try StoredBody(from: &reader),
            size: try reader.int(), due: .distantPast)
        unblockedAt = try reader.time()
        due = try reader.time()
        notBefore = try reader.time()
        expiresAt = try reader.optionalTime()
        endedAt = try reader.optionalTime()
        conflictSince = try reader.optionalTime()
        state = try reader.word(JobState.self)
        reason = try reader.bool() ? try reader.word(EndReason.self) : nil
        note = try reader.optionalString()
        attempts = try reader.int()
        attemptsBeforeRetry = try reader.int()
        waits = Waits(rawValue: try reader.int())
        let storedAction = try reader.int()
        pendingAction =
            storedAction == 0 ? nil : try PendingAction(rawValue: storedAction).orThrow(RecordError.unknownValue)
        isSending = try reader.bool()
        mayHaveBeenSeen = try reader.bool()
        isSuperseded = try reader.bool()
        history = try reader.list {
            Attempt(at: Date(milliseconds: try $0.int()), status: try $0.optionalInt(), error: try $0.optionalString())
        }
        response = try reader.optionalInt().map {
            Response(status: $0, body: try StoredBody(from: &reader), isTruncated: try reader.bool())
        }
        if reader.version > 1 { sections = try JobSections(from: &reader) }
    }
}

extension JobOption {
    fileprivate var isInFormat1: Bool {
        switch self {
        case .key, .lane, .strict, .group, .replace, .after, .delay, .at, .expire, .priority, .credential, .label,
            .maxAttempts, .atMostOnce, .retryOn, .successOn, .publicOnly, .userInfo:
            true
        default:
            false
        }
    }
}

extension RecordReader {
    package mutating func time() throws -> QueueTime { QueueTime(microseconds: try int()) }
    package mutating func optionalTime() throws -> QueueTime? { try optionalInt().map(QueueTime.init) }

    fileprivate mutating func options() throws -> JobOptions {
        var options = JobOptions()
        _ = try list { try options.restore($0.word(JobOption.self), from: $0.string()) }
        return options
    }

    fileprivate mutating func word<Word: RawRepresentable<String>>(_: Word.Type) throws -> Word {
        try Word(rawValue: string()).orThrow(RecordError.unknownValue)
    }
}
