import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// A job as a line of an export, apart from its body. It does no I/O.
struct ExportLine {
    /// Every line has it, so that lines can be picked out and files joined.
    static let format = 1

    private(set) var fields: [String: JSON]

    init(_ stored: QueuedJob, headers: Headers, clock: QueueClock) {
        let job = stored.settled
        fields = [
            "format": JSON(Self.format), "id": .string(job.id.description), "method": .string(job.method.rawValue),
            "url": .string(job.target.description), "headers": .array(headers.map(Self.pair)),
            "state": .string(job.state.rawValue), "attempts": JSON(job.attempts),
            "created_at": .string(RFC3339.format(job.createdAt)),
            "exported_at": .string(RFC3339.format(clock.source.now)),
        ]
        fields["reason"] = job.reason.map { .string($0.rawValue) }
        if job.forgivenAttempts > 0 { fields["forgiven_attempts"] = JSON(job.forgivenAttempts) }
        if let last = job.history.last, let status = last.status {
            (fields["last_status"], fields["last_attempt_at"]) = (JSON(status), .string(RFC3339.format(last.at)))
        }
        if job.isSuperseded { fields["superseded"] = .bool(true) }
        fields["note"] = job.note.map(JSON.string)
        for (option, text) in job.remainingOptions(by: clock).settings {
            fields[option.field] = Self.value(of: option, text)
        }
    }

    /// The whole line, for a body that is in memory.
    func encoded(body: Data) -> Data {
        var fields = fields
        if let text = String(validating: body, as: UTF8.self) {
            if !body.isEmpty { fields["body"] = .string(text) }
        } else {
            fields["body_base64"] = .string(body.base64EncodedString())
        }
        return JSON.object(fields).encoded() + "\n".utf8
    }

    /// What goes before and after the base64 of a body that is streamed.
    var frame: (opening: Data, closing: Data) {
        (Data(JSON.object(fields).encoded().dropLast()) + #","body_base64":""#.utf8, Data("\"}\n".utf8))
    }

    private static func pair(_ header: Header) -> JSON {
        let bytes = header.valueBytes
        let text = String(validating: bytes, as: UTF8.self).map(JSON.string)
        return [.string(header.name.rawValue), text ?? ["base64": .string(bytes.base64EncodedString())]]
    }

    private static func value(of option: JobOption, _ text: String) -> JSON {
        let numbers = text.fields(separatedBy: ",").compactMap { Int($0) }.map { JSON($0) }
        return switch option {
        case .priority, .maxAttempts: numbers.first ?? .null
        case .retryOn, .successOn: .array(numbers)
        default: option.isSwitch ? .bool(true) : .string(text)
        }
    }
}

extension QueuedJob {
    /// The job as a crash would leave it, since the export cannot know how a running attempt ends.
    fileprivate var settled: QueuedJob {
        var job = self
        guard visibleState == .running else { return job }
        job.attempts += 1
        if intent == .cancel || intent == .replace {
            (job.state, job.reason) = (.cancelled, intent == .cancel ? .operator : .replaced)
        } else if isSending {
            (job.state, job.reason, job.note) = (.failed, .uncertain, "it was being sent when it was exported")
        } else if intent == .hold {
            job.state = .held
        }
        return job
    }

    /// The options, with what is left of the delay and of the time to expiry.
    fileprivate func remainingOptions(by clock: QueueClock) -> JobOptions {
        let now = clock.now
        var options = options
        options.delay = notBefore > now && !state.hasEnded ? notBefore - now : nil
        // A job that has ended keeps its whole time, for a retry.
        if let expiresAt, !state.hasEnded { options.expire = max(expiresAt - now, .milliseconds(1)) }
        if let delay = options.delay, let expire = options.expire, expire.milliseconds <= delay.milliseconds {
            // A Retry-After can outlast the job, which a delay may not.
            (options.delay, options.at) = (nil, max(options.at ?? .distantPast, clock.date(of: notBefore)))
        }
        return options
    }
}
