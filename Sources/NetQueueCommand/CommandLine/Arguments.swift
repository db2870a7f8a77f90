import FoundationEssentials
import NetQueueArguments
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// The parsed options and operands that a command runs with, and the helpers that commands share for reading them.
///
/// Values stay bytes, because a request body need not be text.
struct Arguments: Sendable {
    /// In the order given. An option that takes no value has an empty one.
    var given: [(option: Option, value: Data)] = []
    var operands: [String] = []

    func has(_ option: Option) -> Bool { given.contains { $0.option == option } }

    /// The option's value. As with curl, the last one wins.
    subscript(option: Option) -> String? { all(option).last }

    func all(_ option: Option) -> [String] { bytes(option).map { String(decoding: $0, as: UTF8.self) } }
    func bytes(_ option: Option) -> [Data] { given.filter { $0.option == option }.map(\.value) }

    /// Parses the option's value, and adds the option's name to any error.
    func read<Value>(_ option: Option, with parse: (String) throws -> Value) throws -> Value? {
        do {
            return try self[option].map(parse)
        } catch let error as InputError {
            throw InputError("\(option.flag): \(error)")
        }
    }

    /// A duration with a unit, or a bare number of seconds as curl takes.
    func duration(_ option: Option) throws -> Duration? {
        try read(option) { text in
            let isBare = !text.isEmpty && text.utf8.allSatisfy { $0.isDigit || $0 == UInt8(ascii: ".") }
            return try Duration(parsing: isBare ? text + "s" : text)
        }
    }

    func number(_ option: Option) throws -> Int? {
        try read(option) { text in
            guard let number = Int(digits: text.utf8) else { throw InputError("\(text.quoted) is not a whole number") }
            return number
        }
    }

    var wantsJSON: Bool { has(.json) || self[.format] == "json" }
    var hidesProgress: Bool { has(.silent) || has(.noProgress) }

    /// The limit that -m sets, if any. This also validates the numeric values of curl's options that are ignored.
    func timeLimit() throws -> Duration? {
        for option in Option.ignored {
            if option.value == "SECONDS" { _ = try duration(option) }
            if option.value == "N" { _ = try number(option) }
        }
        return try duration(.maxTime).flatMap { $0 > .zero ? $0 : nil }
    }

    /// Whether the list that --proto or --proto-redir gives, such as `=https` or `-all,+https`, allows a target.
    ///
    /// An upstream's scheme is the configuration's choice, and is always allowed.
    func allows(_ target: JobTarget, by option: Option) -> Bool {
        guard let list = self[option], case .origin(let origin) = target.base else { return true }
        var isAllowed = true
        for item in list.lowercased().fields(separatedBy: ",") {
            let name = item.drop { "+-=".contains($0) }
            let sign = item.dropLast(name.count).last
            if name == "all" || name == (origin.isSecure ? "https" : "http") {
                isAllowed = sign != "-"
            } else if sign == "=" {
                isAllowed = false
            }
        }
        return isAllowed
    }

    // MARK: Talking to the daemon

    var daemon: DaemonClient { DaemonClient(socket: self[.socket] ?? DaemonSocket.find()) }

    /// Prints a reply as the daemon sent it if JSON was asked for, and otherwise as `view` shows it.
    func print<Value>(_ reply: DaemonClient.Reply<Value>, as view: (Value) -> [TextLine]) throws {
        if wantsJSON {
            try Output.standard.write(json: reply.json)
        } else {
            try Output.standard.print(view(reply.value))
        }
    }

    func jobID() throws -> JobID { try JobID(operand: operands.first ?? "") }

    func credentialName() throws -> String {
        guard let name = operands.first, !name.isEmpty else { throw InputError("the credential's name is empty") }
        return name
    }

    func filter() throws -> JobFilter {
        var filter = JobFilter()
        let names = OptionGroup.filters.options.map(\.name)
        for (option, value) in given where option != .allJobs && names.contains(option.name) {
            // The daemon ignores an empty filter, so an unset shell variable would select every job.
            guard !value.trimmed.isEmpty else { throw InputError("\(option.flag) is empty") }
            try filter.set(option.name, to: String(decoding: value, as: UTF8.self))
        }
        return filter
    }

    /// The filter of a command that takes either ids or filters, or nil if it was given ids.
    func filterUnlessIDs(for command: String) throws -> JobFilter? {
        let filter = try filter()
        let hasFilter = !filter.isEmpty || has(.allJobs)
        guard hasFilter == operands.isEmpty else {
            let problem = hasFilter ? "takes ids or filters, not both" : "needs ids, a filter or --all"
            throw UsageError(message: "\(command) \(problem)", command: command)
        }
        return hasFilter ? filter : nil
    }

    /// Waits for the job to end. On a terminal, a progress line shows what the job is waiting for.
    func waitForEnd(of id: JobID, timeout: Duration?) async throws -> DaemonClient.Reply<JobView> {
        let meter = ProgressMeter("Waiting for \(id)", unless: hidesProgress)
        defer { meter?.clear() }
        return try await daemon.waitForEnd(
            of: id, timeout: timeout, justSubmitted: has(.wait),
            interval: meter == nil ? .seconds(30) : .milliseconds(500)
        ) { job in
            // A transfer between two attempts keeps its bar, unless something is holding it up.
            if let progress = job.progress, job.state == .running || (job.state == .waiting && job.note == nil) {
                meter?.show(progress, as: job.isDownload ? "Downloading" : "Uploading")
            } else {
                let done = job.progress.map { "\($0.amount); " } ?? ""
                meter?.show(TextLine(done + (job.note ?? job.state.rawValue)))
            }
        }
    }
}
