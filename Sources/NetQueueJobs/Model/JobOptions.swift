import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// One job option, by the names that it has on the command line, on the socket and in an import file.
///
/// The raw value is the flag without its dashes. Stored jobs hold it too, so it never changes.
package enum JobOption: String, CaseIterable, Sendable {
    case key, lane, strict, group, replace, after, delay, at, expire, priority, credential, label
    case maxAttempts = "max-attempts"
    case atMostOnce = "at-most-once"
    case retryOn = "retry-on"
    case successOn = "success-on"
    case publicOnly = "public-only"
    case userInfo = "user-info"
    case metered
    case upload, download, sha256
    case needs, substitute, literal, record
    case ifMatchAfter = "if-match-after"

    package static let headerPrefix = "Netqueue-"

    /// `allCases` may build its array at each call.
    fileprivate static let all = allCases
    fileprivate static let byHeader = Dictionary(uniqueKeysWithValues: allCases.map { ($0.header, $0) })

    /// Its name on the socket, such as `Netqueue-Max-Attempts`.
    package var header: Header.Name {
        if self == .key { return .idempotencyKey }
        let words = rawValue.fields(separatedBy: "-").map { $0.prefix(1).uppercased() + $0.dropFirst() }
        return Header.Name(Self.headerPrefix + words.joined(separator: "-"))
    }

    /// Its name in an import file, such as `max_attempts`.
    package var field: String { rawValue.fields(separatedBy: "-").joined(separator: "_") }

    /// The kinds of value, which decide how the command line and an import file write one.
    package enum ValueType {
        case text, flag, number, statuses
    }

    package var valueType: ValueType {
        switch self {
        case .key, .lane, .group, .replace, .after, .delay, .at, .expire, .credential, .label, .userInfo: .text
        case .strict, .atMostOnce, .publicOnly: .flag
        case .metered: .text
        case .priority, .maxAttempts: .number
        case .upload, .sha256: .text
        case .download: .flag
        case .retryOn, .successOn: .statuses
        case .needs, .substitute, .ifMatchAfter, .record: .text
        case .literal: .flag
        }
    }
}

/// What a caller can ask of the queue for one job. Each option also has a text form; see ``JobOption``.
package struct JobOptions: Equatable, Sendable {
    package var key: String?
    package var lane: String?
    package var isStrict = false
    package var group: String?
    package var replace: String?
    package var after: JobID?
    /// More jobs to wait for, as for `after`.
    package var needs: [JobID] = []
    package var substitutions: [Substitution] = []
    /// Whether `{{after/…}}` in the request is only text. It also is in a job with substitutions.
    package var isLiteral = false
    /// A job that must end first, in any way. If it is delivered, its response's `ETag` replaces this one's `If-Match`.
    package var ifMatchAfter: JobID?
    /// What a gateway knows of a write to a collection. The queue never batches such a job, and keeps its body.
    package var record: String?
    package var delay: Duration?
    package var at: Date?
    package var expire: Duration?
    package var priority = 0
    package var maxAttempts: Int?
    package var atMostOnce = false
    package var retryOn: [Int] = []
    package var successOn: [Int] = []
    package var credential: String?
    package var publicOnly = false
    /// Nil follows its route and its upstream.
    package var metered: Metering?
    package var upload: UploadKind?
    /// Whether its whole response is kept, and fetched in ranges if the link breaks.
    package var isDownload = false
    /// What a download must hash to, in lower-case hexadecimal.
    package var sha256: String?
    /// A name by which the submitter finds its jobs again. It means nothing to the queue.
    package var label: String?
    /// Text that is kept with the job for its submitter. It means nothing to the queue.
    package var userInfo: String?

    package init() {}

    /// Reads the options in a request's headers, and removes all `Netqueue-*` headers and the key from them.
    package init(takingFrom headers: inout Headers) throws {
        func isOption(_ header: Header) -> Bool {
            header.name == .idempotencyKey || header.name.hasPrefix(JobOption.headerPrefix)
        }
        guard headers.contains(where: isOption) else { return }
        var seen: [JobOption: String] = [:]
        for header in headers where isOption(header) {
            guard let option = JobOption.byHeader[header.name] else {
                let nearest = header.name.rawValue.nearest(in: JobOption.allCases.map(\.header.rawValue)) ?? ""
                throw InputError("\(header.name.rawValue.quoted) is not a job option; did you mean \(nearest)?")
            }
            let earlier = seen.updateValue(header.value, forKey: option)
            guard earlier == nil || earlier == header.value || option.valueType == .statuses else {
                throw InputError("\(option.header) is given twice, with different values")
            }
            try set(option, to: header.value, named: option.header.rawValue)
        }
        headers.removeAll(where: isOption)
    }

    /// The options that are set, as the socket API takes them.
    package var headers: [Header] { settings.map { Header($0.option.header, $0.text) } }

    /// The options that are set, in their text form.
    package var settings: [(option: JobOption, text: String)] {
        JobOption.all.compactMap { option in text(of: option).map { (option, $0) } }
    }

    /// Sets an option from text. A list of statuses grows. An error calls the option `name`.
    package mutating func set(_ option: JobOption, to text: String, named name: @autoclosure () -> String) throws {
        do {
            try set(option, to: text, using: ValueParser(checksLimits: true))
        } catch {
            throw InputError("\(name()): \(error)")
        }
    }

    /// Sets an option from a stored job. No limit applies, since it may have been tightened after the job was accepted.
    mutating func restore(_ option: JobOption, from text: String) throws {
        do {
            try set(option, to: text, using: ValueParser(checksLimits: false))
        } catch {
            throw RecordError.unknownValue
        }
    }

    private mutating func set(_ option: JobOption, to text: String, using parser: ValueParser) throws {
        switch option {
        case .key: key = try parser.name(text)
        case .lane: lane = try parser.name(text)
        case .group: group = try parser.name(text)
        case .replace: replace = try parser.name(text)
        case .credential: credential = try parser.name(text)
        case .label: label = try parser.name(text, limit: Limits.target + Limits.name * 2)
        case .userInfo: userInfo = try parser.name(text, limit: Limits.headers)
        case .strict: isStrict = try Self.flag(text)
        case .atMostOnce: atMostOnce = try Self.flag(text)
        case .publicOnly: publicOnly = try Self.flag(text)
        case .upload: upload = try UploadKind(parsing: text)
        case .download: isDownload = try Self.flag(text)
        case .sha256: sha256 = try parser.sha256(text)
        case .delay: delay = try parser.duration(text)
        case .expire: expire = try parser.duration(text)
        case .metered: metered = try Metering(parsing: text, duration: parser.duration)
        case .at: at = try RFC3339.parse(text)
        case .priority: priority = try parser.number(text, in: -1_000_000...1_000_000)
        case .maxAttempts: maxAttempts = try parser.number(text, in: 1...1_000_000)
        case .retryOn: retryOn += try parser.statuses(text)
        case .successOn: successOn += try parser.statuses(text)
        case .after: after = try parser.jobID(text)
        case .needs: needs = try text.fields(separatedBy: ",").map { try parser.jobID($0.trimmed) }
        case .substitute:
            substitutions = try Substitution.list(
                parsing: parser.name(text, limit: Limits.headers), jobID: parser.jobID)
        case .literal: isLiteral = try Self.flag(text)
        case .ifMatchAfter: ifMatchAfter = try parser.jobID(text)
        case .record: record = try parser.name(text, limit: Limits.target)
        }
    }

    /// An option's text form, or nil if it is not set.
    package func text(of option: JobOption) -> String? {
        switch option {
        case .key: key
        case .lane: lane
        case .group: group
        case .replace: replace
        case .credential: credential
        case .label: label
        case .userInfo: userInfo
        case .strict: isStrict ? "true" : nil
        case .atMostOnce: atMostOnce ? "true" : nil
        case .publicOnly: publicOnly ? "true" : nil
        case .upload: upload?.rawValue
        case .download: isDownload ? "true" : nil
        case .sha256: sha256
        case .delay: delay?.exactText
        case .expire: expire?.exactText
        case .metered: metered?.description
        case .at: at.map(RFC3339.format)
        case .priority: priority == 0 ? nil : String(priority)
        case .maxAttempts: maxAttempts.map(String.init)
        case .retryOn: retryOn.isEmpty ? nil : retryOn.map(String.init).joined(separator: ",")
        case .successOn: successOn.isEmpty ? nil : successOn.map(String.init).joined(separator: ",")
        case .after: after?.description
        case .needs: needs.isEmpty ? nil : needs.map(\.description).joined(separator: ",")
        case .substitute: substitutions.isEmpty ? nil : Substitution.text(of: substitutions)
        case .literal: isLiteral ? "true" : nil
        case .ifMatchAfter: ifMatchAfter?.description
        case .record: record
        }
    }

    /// Throws if an option that was set directly is out of range, or if the options contradict each other.
    package func validate() throws {
        var copy = JobOptions()
        for (option, text) in settings { try copy.set(option, to: text, named: option.rawValue) }
        if isStrict, lane == nil { throw InputError("strict needs a lane, since it says what a failure does to one") }
        if parents.count > Self.parentLimit { throw InputError("a job may need at most \(Self.parentLimit) others") }
        if let both = retryOn.first(where: successOn.contains) {
            throw InputError("\(both) is in both retry-on and success-on")
        }
        try validateTransfer()
        if let delay, let expire, expire <= delay { throw InputError("the job would expire before its delay is over") }
    }

    /// Throws if the job could never be sent, since its time would be up before it is due.
    func checkStartsBeforeExpiry(now: @autoclosure () -> Date) throws(InputError) {
        guard let expire else { return }
        let wait = max(delay?.seconds ?? 0, at?.timeIntervalSince(now()) ?? 0)
        guard wait >= expire.seconds else { return }
        throw InputError("the job would expire after \(expire.roughText), before it is due; give it a longer expire")
    }

    package static func flag(_ text: String) throws(InputError) -> Bool {
        guard let flag = Bool(text.lowercased()) else { throw InputError("\(text.quoted) is not true or false") }
        return flag
    }
}

/// Reads the text forms of options' values.
private struct ValueParser {
    /// The longest stored duration. Beyond it, sums of microseconds would overflow.
    private static let longestStored = Duration.milliseconds(1 << 50)

    let checksLimits: Bool

    func name(_ text: String, limit: Int = Limits.name) throws -> String {
        guard checksLimits else { return text }
        guard text.utf8.count <= limit else { throw InputError("it is longer than the limit of \(limit) bytes") }
        guard !text.utf8.contains(where: { $0 < 0x20 || $0 == 0x7F }) else {
            throw InputError("it has a line break (CR or LF) or another control character")
        }
        // A header loses the spaces around its value, so a name means the same by every route only without them.
        guard !text.utf8.trimmed.isEmpty else { throw InputError("it is empty") }
        return text.trimmed
    }

    func jobID(_ text: String) throws -> JobID { try JobID(text).orThrow(InputError("\(text.quoted) is not a job id")) }

    func duration(_ text: String) throws -> Duration {
        try Duration(parsing: text, limit: checksLimits ? .longest : Self.longestStored)
    }

    func number(_ text: String, in range: ClosedRange<Int>) throws -> Int {
        guard let number = Int32(text.trimmed).map(Int.init), range.contains(number) || !checksLimits else {
            throw InputError("\(text.quoted) is not a whole number from \(range.lowerBound) to \(range.upperBound)")
        }
        return number
    }

    func sha256(_ text: String) throws -> String {
        let digits = text.trimmed.lowercased()
        guard digits.utf8.count == 64, digits.utf8.allSatisfy("0123456789abcdef".utf8.contains) else {
            throw InputError("\(text.quoted) is not a SHA-256, which has 64 hexadecimal digits")
        }
        return digits
    }

    func statuses(_ text: String) throws -> [Int] {
        try text.fields(separatedBy: ",").map { try number($0, in: 200...599) }
    }
}
