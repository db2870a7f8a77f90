import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem

/// One value in the configuration file, with a method to read it as each type. Errors name its key and line.
struct ConfigSetting {
    let node: TOMLNode
    /// In full, as in `upstream.shop.url`.
    let key: String
    let file: String

    func member(_ node: TOMLNode) -> ConfigSetting {
        ConfigSetting(node: node, key: [key, node.key].filter { !$0.isEmpty }.joined(separator: "."), file: file)
    }

    func error(_ reason: String) -> ConfigurationError {
        ConfigurationError(file: file, line: node.line, key: key, reason: reason)
    }

    /// Runs a conversion, and adds this setting's file, line and key to any error.
    func converted<Value>(by convert: (ConfigSetting) throws -> Value) throws -> Value {
        do {
            return try convert(self)
        } catch let failure where !(failure is ConfigurationError) {
            throw error("\(failure)")
        }
    }

    var kind: String {
        switch node.value {
        case .table: "a table"
        case .array: "a list"
        case .string: "text"
        case .integer: "a whole number"
        case .real: "a decimal number"
        case .boolean: "true or false"
        case .dateTime: "a date or time"
        }
    }

    func text(_ expectation: String = "text in quotes") throws -> String {
        guard case .string(let text) = node.value else { throw mismatch(expectation) }
        guard !text.utf8.contains(0) else { throw error("the text has a NUL in it") }
        return text
    }

    func flag() throws -> Bool {
        guard case .boolean(let flag) = node.value else { throw mismatch("true or false, without quotes") }
        return flag
    }

    func integer(in range: ClosedRange<Int>) throws -> Int {
        let expectation = "a whole number from \(range.lowerBound) to \(range.upperBound)"
        guard case .integer(let number) = node.value else { throw mismatch(expectation + ", without quotes") }
        guard range.contains(number) else { throw error("expected \(expectation), but found \(number)") }
        return number
    }

    func list<Item>(of convert: (ConfigSetting) throws -> Item) throws -> [Item] {
        guard case .array(let items) = node.value else { throw mismatch("a list in square brackets") }
        return try items.map { try member($0).converted(by: convert) }
    }

    /// One of an enum's cases, by name.
    func choice<Choice: CaseIterable>() throws -> Choice {
        let names = Choice.allCases.map { "\($0)" }
        let listed = names.map(\.quoted).joined(separator: ", ")
        let text = try text("one of \(listed)")
        if let choice = Choice.allCases.first(where: { "\($0)".equalsIgnoringCase(text) }) { return choice }
        // Only a single word is quoted, since longer text may be a connection string with a password in it.
        let found = text.isToken ? text.quoted : "this"
        throw error("\(found) is not one of \(listed); did you mean \((text.nearest(in: names) ?? "").quoted)?")
    }

    func duration() throws -> Duration {
        if case .integer(0) = node.value { return .zero }
        return try Duration(parsing: text("a duration in quotes with its unit, such as \"30s\""))
    }

    func positiveDuration() throws -> Duration {
        let duration = try duration()
        guard duration > .zero else { throw error("the duration must be at least 1ms") }
        return duration
    }

    /// Nil if the setting is `word`, such as "forever" or "never", and otherwise the result of `convert`.
    func duration(orEndless word: String, by convert: () throws -> Duration) throws -> Duration? {
        guard case .string(let text) = node.value, !text.utf8.contains(where: \.isDigit) else { return try convert() }
        guard text.trimmed.equalsIgnoringCase(word) else {
            throw error("\(text.quoted) is not a duration, such as \"7d\"; did you mean \(word.quoted)?")
        }
        return nil
    }

    func size() throws -> Int {
        if case .integer(0) = node.value { return 0 }
        return try Int(parsingSize: text("a size in quotes with its unit, such as \"10GiB\""))
    }

    func positiveSize() throws -> Int {
        let size = try size()
        guard size > 0 else { throw error("the size must be more than zero") }
        return size
    }

    /// Reads "50/s", "600/m" or "1/10s" as a number a second.
    func rate() throws -> Double {
        let text = try text("a rate in quotes, such as \"50/s\"")
        if let (count, period) = text.cut(at: "/"), let count = Double(count.trimmed), (1e-6...1e9).contains(count),
            let period = Duration(period: period)
        {
            return count / period.seconds
        }
        throw error("\(text.quoted) is not a rate; write a number above zero, a slash and s, m, h or d, as in 50/s")
    }

    func status() throws -> Int { try integer(in: 200...599) }

    func url() throws -> RawURL { try RawURL(text("a URL in quotes").trimmed) }

    func origin() throws -> Origin {
        let url = try url()
        guard url.target == "/" else { throw error("an origin has no path; write \(url.origin.description.quoted)") }
        return url.origin
    }

    func listenAddress() throws -> ListenAddress {
        var address = try ListenAddress(parsing: text("an address in quotes, such as \"127.0.0.1:8080\""))
        if case .unix(let path) = address { address = .unix(path: resolve(path)) }
        try address.validate()
        return address
    }

    /// The name of a credential or an identity.
    func name() throws -> String {
        let name = try text()
        guard (1...Limits.name).contains(name.utf8.count), name.printable == name else {
            throw error("a name must have from 1 to \(Limits.name) bytes, and no control characters")
        }
        return name
    }

    func path() throws -> String {
        let path = try text("a path in quotes")
        guard !path.isEmpty else { throw error("the path is empty") }
        return resolve(path)
    }

    /// Makes a path absolute, from the folder of the configuration file or, after "~/", from the home folder.
    func resolve(_ path: String) -> String {
        if path.hasPrefix("/") { return path }
        if path.hasPrefix("~/"), let home = getenv("HOME") { return String(cString: home) + path.dropFirst() }
        return Files.folder(of: file) + "/" + (path.hasPrefix("./") ? String(path.dropFirst(2)) : path)
    }

    /// The path of a readable file that holds a PEM block whose label ends with `label`.
    func pemFile(holding label: String) throws -> String {
        let path = try path()
        guard try Self.file(path, holds: label) else {
            throw error("\(path) is not a PEM file with a \(label.lowercased()) in it")
        }
        return path
    }

    /// The content of the file that the setting names.
    func fileContent(upTo limit: Int) throws -> Data {
        let path = try path()
        let content = try File(path, flags: O_RDONLY | O_NONBLOCK).read(at: 0, count: limit + 1)
        guard content.count <= limit else { throw error("\(path) is over the limit of \(limit.asByteSize)") }
        return content
    }

    static func file(_ path: String, holds label: String) throws -> Bool {
        // O_NONBLOCK in case the path is a pipe, and a size limit in case it is a device.
        let bytes = try File(path, flags: O_RDONLY | O_NONBLOCK).read(at: 0, count: 1 << 20)
        return String(decoding: bytes, as: UTF8.self).contains(label + "-----")
    }

    private func mismatch(_ expectation: String) -> ConfigurationError {
        error("expected \(expectation), but found \(kind)")
    }
}
