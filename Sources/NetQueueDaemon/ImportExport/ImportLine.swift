import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// One job of an import file, parsed from the fields of its JSON object. It does no I/O.
struct ImportLine: Sendable {
    static let severalBodies = InputError("give only one of body, body_base64 and json")

    private static let bodyFields = ["body", "body_base64", "json"]
    private static let numberFields = ["attempts", "forgiven_attempts", "last_status"]
    private static let options = JobOption.allCases.map { (option: $0, field: $0.field) }
    private static let known =
        ["url", "method", "headers"] + bodyFields + options.map(\.field)
        + ["id", "format", "state", "reason", "note", "attempts", "forgiven_attempts", "superseded"]
        + ["last_status", "last_attempt_at", "batch", "created_at", "exported_at"]

    var job: NewJob
    /// The id by which other lines refer to this one in `after`.
    var id: String?
    /// The jobs that it needs, each as the id of an earlier line or of a job in the queue. Until ``link(to:)``, the
    /// job's options have stand-ins for them, whose sequence numbers count through this list from 1.
    private(set) var parents: [String] = []
    /// Whether it comes from an export, and not from a person or their script.
    var isExported: Bool

    /// A field's name in lower case and with underscores, so that `Max-Attempts` means `max_attempts`.
    static func canonical(_ name: String) -> String {
        String(
            decoding: name.utf8.map { $0 == UInt8(ascii: "-") ? UInt8(ascii: "_") : $0.asciiLowercased }, as: UTF8.self)
    }

    /// The members of a line's object by their canonical names, less those that are null.
    static func fields(in object: Data) throws(InputError) -> [String: JSON] {
        let members: [String: JSON]
        do { members = try JSON(parsing: object).object ?? [:] } catch { throw InputError("\(error)") }
        if let format = members["format"], !(1...ExportLine.format).contains((try? Int(format.number())) ?? 0) {
            throw InputError("the format is \(format.description.quoted), and this release reads \(ExportLine.format)")
        }
        var fields: [String: JSON] = [:]
        for (written, value) in members {
            let name = canonical(written)
            guard known.contains(name) else {
                throw InputError("\(written.quoted) is not a field; did you mean \(name.nearest(in: known) ?? "")?")
            }
            guard value.isNull || fields.updateValue(value, forKey: name) == nil else {
                throw InputError("\(name) is given twice")
            }
        }
        guard bodyFields.count(where: { fields[$0] != nil }) <= 1 else { throw severalBodies }
        return fields
    }

    /// `longBody` is the body, if it was too long to stay among the fields.
    init(_ fields: [String: JSON], longBody: RawBody? = nil, at now: Date) throws {
        func read<Value>(_ name: String, _ convert: (String) throws -> Value) throws -> Value? {
            let isNumber = Self.numberFields.contains(name)
            do { return try fields[name].map { try convert(isNumber ? $0.number() : $0.text()) } } catch {
                throw InputError("\(name): \(error)")
            }
        }
        guard let target = try read("url", { try JobTarget(parsing: $0.trimmed) }) else {
            throw InputError("the job has no url")
        }
        let isExported = fields["format"] != nil
        var headers = try Headers(imported: fields["headers"] ?? [])
        if fields["json"] != nil, !headers.contains(.contentType) { headers[.contentType] = "application/json" }
        var options = try JobOptions(takingFrom: &headers)
        for (option, field) in Self.options where ![.after, .needs, .substitute].contains(option) {
            if let text = try fields[field]?.text(for: option) { try options.set(option, to: text, named: field) }
        }
        guard fields["body"]?.object == nil, fields["body"]?.array == nil else {
            throw InputError("body must be text; to send a JSON value, name the field json")
        }
        let body =
            try longBody
            ?? (read("body") { Data($0.utf8) } ?? read("body_base64") { try StreamingBase64Decoder.decode($0) }
            ?? fields["json"]?.encoded()).map { RawBody($0) }
        // Case matters in a method, so an export's stays as it is.
        let method = try read("method") { HTTPMethod(rawValue: isExported ? $0 : $0.trimmed.uppercased()) }

        var prior = NewJob.PriorState()
        let state = try read("state") { try JobState(word: $0, "state") } ?? .waiting
        prior.state = state == .running ? .waiting : state
        prior.reason = try read("reason") { try EndReason(word: $0, "reason") }
        if prior.reason == nil { prior.reason = state == .failed ? .rejected : state == .cancelled ? .operator : nil }
        prior.note = try read("note") { String($0.unicodeScalars.prefix(1024)) }
        prior.createdAt = try read("created_at") { try RFC3339.parse($0) }
        let attempts = Self.integer("a number of attempts", in: 0...1_000_000_000)
        prior.attempts = try read("attempts", attempts) ?? 0
        prior.attemptsBeforeRetry = try read("forgiven_attempts", attempts) ?? 0
        let attemptedAt = try read("last_attempt_at") { try RFC3339.parse($0) } ?? now
        let lastStatus = try read("last_status", Self.integer("an HTTP status", in: 100...999))
        prior.lastAttempt = lastStatus.map { QueuedJob.Attempt(at: attemptedAt, status: $0) }
        prior.isSuperseded = try read("superseded", JobOptions.flag) ?? false
        do { prior.packing = try fields["batch"].map(PriorPacking.init) } catch { throw InputError("batch: \(error)") }

        self.isExported = isExported
        id = try read("id") { $0.trimmed }
        var positions: [String: Int] = [:]
        func standIn(for name: String) -> JobID {
            let position = positions[name.trimmed] ?? positions.count + 1
            positions[name.trimmed] = position
            return JobID(sequence: position, nonce: 0)
        }
        options.mapParents { standIn(for: $0.description) }
        options.after = try read("after", standIn) ?? options.after
        options.needs = try read("needs") { $0.fields(separatedBy: ",").map(standIn) } ?? options.needs
        options.substitutions =
            try read("substitute") { try Substitution.list(parsing: $0, jobID: standIn) } ?? options.substitutions
        parents = positions.sorted { $0.value < $1.value }.map(\.key)
        job = NewJob(
            method ?? (body == nil ? .get : .post), target, headers: headers, body: body ?? .empty, options: options)
        job.priorState = prior
        if let then = try read("exported_at", { try RFC3339.parse($0) }), then >= QueueClock.earliestPlausibleDate,
            then < now
        {
            age(by: .milliseconds(now.milliseconds - then.milliseconds))
        }
    }

    /// Gives the job's parents the ids that they have in this queue. One that is missing is dropped, unless the job
    /// needs its values: then the job must never be sent without them.
    mutating func link(to ids: [String: JobID]) {
        let sources = Set(job.options.substitutions.map(\.job))
        job.options.mapParents { [parents] standIn in
            ids[parents[standIn.sequence - 1]] ?? (sources.contains(standIn) ? standIn : nil)
        }
    }

    /// A conversion to a whole number in `range`, whose error says that the text is not `meaning`.
    private static func integer(_ meaning: String, in range: ClosedRange<Int>) -> (String) throws -> Int {
        { text in
            guard let number = Int(text), range.contains(number) else {
                throw InputError("\(text.quoted) is not \(meaning)")
            }
            return number
        }
    }

    /// Takes the time since the export off the job's delay and expiry, and fails the job if it has expired meanwhile.
    private mutating func age(by elapsed: Duration) {
        guard job.priorState?.state.hasEnded == false else { return }
        job.options.delay = job.options.delay.flatMap { $0 > elapsed ? $0 - elapsed : nil }
        guard let expire = job.options.expire else { return }
        if expire > elapsed {
            job.options.expire = expire - elapsed
        } else {
            job.priorState?.state = .failed
            job.priorState?.reason = .expired
            job.priorState?.note = "its time ran out between export and import"
        }
    }
}

extension JSON {
    /// A string's value, or a number or boolean as text.
    fileprivate func text() throws(InputError) -> String {
        guard array == nil, object == nil, !isNull else { throw InputError("expected text or a number") }
        return string ?? description
    }

    /// Like `text()`, but 2.0 gives "2", since some programs write whole numbers with a decimal point.
    fileprivate func number() throws(InputError) -> String { if let int { String(int) } else { try text() } }

    /// An option's text form, or nil for an empty list of statuses.
    fileprivate func text(for option: JobOption) throws(InputError) -> String? {
        do throws(InputError) {
            if option.valueType == .flag, int == 0 || int == 1 { return String(int == 1) }
            if option.valueType == .statuses, let array {
                let statuses = try array.map { status throws(InputError) in try status.number() }
                return statuses.isEmpty ? nil : statuses.joined(separator: ",")
            }
            return try [.number, .statuses].contains(option.valueType) ? number() : text()
        } catch {
            throw InputError("\(option.field): \(error)")
        }
    }
}

extension Headers {
    /// Reads an object, whose values may be lists, or a list of pairs or of "Name: value" lines.
    fileprivate init(imported json: JSON) throws {
        let malformed = InputError(#"headers must be an object, or pairs such as [["Accept", "text/plain"]]"#)
        func header(_ name: String, _ value: JSON) throws -> Header {
            do {
                if let base64 = value["base64"].string {
                    return Header(Header.Name(name), bytes: try StreamingBase64Decoder.decode(base64))
                }
                return Header(Header.Name(name), try value.text())
            } catch {
                throw InputError("the header \(name.quoted): \(error)")
            }
        }
        if let members = json.object {
            let given = members.filter { !$0.value.isNull }.sorted { $0.key < $1.key }
            self.init(try given.flatMap { name, value in try (value.array ?? [value]).map { try header(name, $0) } })
        } else if let lines = json.array {
            self.init(
                try lines.map { line in
                    if let text = line.string, let header = Header(line: text.utf8) { return header }
                    guard line.array?.count == 2, let name = line[0].string else { throw malformed }
                    return try header(name, line[1])
                })
        } else {
            throw malformed
        }
    }
}
