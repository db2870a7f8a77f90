import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueGateway
import NetQueueJobs
import NetQueuePostgres
import NetQueueSystem

/// Everything that the configuration file can say. A new value holds the defaults.
struct Configuration: Sendable {
    /// Where jobs are kept. A change takes a restart.
    struct Storage: Equatable, Sendable {
        enum Backend: CaseIterable, Sendable {
            case sqlite
            case file
            case transient
            case postgres
        }

        var backend = Backend.sqlite
        /// PostgreSQL's connection URL, which may hold a password.
        var url: String?
        var keyFile: String?
        /// How long a daemon on PostgreSQL may be silent before the others take over its jobs.
        var lease = Duration.seconds(15)
    }

    struct Notify: Equatable, Sendable {
        /// A program and its arguments, or nothing.
        var command: [String] = []
        var stuckAfter = Duration.seconds(3600)
    }

    private static let largestFile = 4 << 20

    /// The file that this was read from, if there was one.
    var file: String?
    var storage = Storage()
    var queue = QueueSettings()
    var cacheMaxSize = 1 << 30
    var notify = Notify()
    var logLevel = Log.Level.info
    /// One for each of the queue's upstreams, by name, whether or not it listens.
    var gateways: [String: GatewaySettings] = [:]

    /// Reads and checks a file. This blocks. Unless the file is required, its absence gives the defaults.
    static func load(_ path: String, isRequired: Bool = true) throws -> Configuration {
        let text: String
        do {
            text = try TextDecoder.text(of: contents(of: path))
        } catch let error as SystemError {
            if error.isMissingFile, !isRequired { return Configuration() }
            throw ConfigurationError(
                file: path, reason: "cannot read the file: \(String(cString: strerror(error.code)))")
        } catch {
            throw ConfigurationError(file: path, reason: "\(error)")
        }
        return try Configuration(parsing: text, file: path)
    }

    /// Reads in sequence, so that a pipe will do, and within a bound, in case it is a device.
    private static func contents(of path: String) throws -> Data {
        let file = try File(path)
        var contents = Data()
        var buffer = [UInt8](repeating: 0, count: 16 << 10)
        while contents.count <= largestFile {
            let count = try systemCall("read \(path)") { Glibc.read(file.descriptor, &buffer, buffer.count) }
            if count == 0 { return contents }
            contents.append(buffer, count: count)
        }
        throw InputError("the file is over the limit of \(largestFile.asByteSize)")
    }
}

extension Configuration {
    /// Reads the text of `file`, against whose folder relative paths are resolved.
    init(parsing text: String, file: String) throws {
        self.init(file: file)
        let root = try Table(Setting(node: TOMLNode.parse(text, file: file), key: "", file: file))
        let (storage, cache, notify, log) = (root["storage"], root["cache"], root["notify"], root["log"])
        let (delivery, upstreams) = (root["delivery"], root["upstream"])
        try root.refuseUnknownKeys()
        if let storage { try read(storage: Table(storage)) }
        if let cache { try read(cache: Table(cache)) }
        if let notify { try read(notify: Table(notify)) }
        if let log { try read(log: Table(log)) }
        if let delivery { try read(delivery: Table(delivery)) }
        for upstream in try upstreams.map(Table.init)?.all ?? [] { try read(upstream: upstream) }
    }

    private mutating func read(storage table: Table) throws {
        try table.read("backend", into: &storage.backend) { try $0.choice() }
        try table.read("url", into: &storage.url) { setting in
            let url = try setting.text("a URL in quotes")
            guard url.hasPrefix("postgresql://") || url.hasPrefix("postgres://") else {
                throw setting.error("the URL must start with postgresql://")
            }
            _ = try PostgresDatabase(url: url)
            return url
        }
        try table.read("lease", into: &storage.lease) { setting in
            let lease = try setting.duration()
            guard (.seconds(1) ... .seconds(3600)).contains(lease) else {
                throw setting.error("it must be from 1s to 1h")
            }
            return lease
        }
        try table.read("key_file", into: &storage.keyFile) { try $0.path() }
        try table.read("max_size", into: &queue.maxSize) { try $0.positiveSize() }
        try table.read("keep_delivered", into: &queue.keepDelivered) { try Self.retention($0) }
        try table.read("keep_failed", into: &queue.keepFailed) { try Self.retention($0) }
        try table.refuseUnknownKeys()
        if storage.backend == .postgres, storage.url == nil {
            throw table.error("url", "the postgres backend needs a URL, such as \"postgresql:///netqueue\"")
        }
        if storage.backend != .postgres, storage.url != nil {
            throw table.error("url", "only the postgres backend has a URL; add backend = \"postgres\", or remove it")
        }
    }

    /// A job that was dropped at once would be gone before whoever waits for it had heard how it ended.
    private static func retention(_ setting: Setting) throws -> Duration? {
        try setting.duration(by: Setting.duration, orEndless: "forever").map {
            max($0, QueueSettings.shortestRetention)
        }
    }

    private mutating func read(cache table: Table) throws {
        try table.read("max_size", into: &cacheMaxSize) { try $0.size() }
        try table.refuseUnknownKeys()
    }

    private mutating func read(notify table: Table) throws {
        try table.read("command", into: &notify.command) { setting in
            guard case .array = setting.node.value else {
                throw setting.error("there is no shell, so write a list: [\"/path/to/program\", \"argument\"]")
            }
            var words = try setting.list { try $0.text() }
            guard let program = words.first else { return [] }
            guard !program.isEmpty else { throw setting.error("the program's name is empty") }
            if program.contains("/") { words[0] = setting.resolve(program) }
            return words
        }
        try table.read("stuck_after", into: &notify.stuckAfter) { try $0.positiveDuration() }
        try table.refuseUnknownKeys()
    }

    private mutating func read(log table: Table) throws {
        try table.read("level", into: &logLevel) { try $0.choice() }
        try table.refuseUnknownKeys()
    }

    private mutating func read(delivery table: Table) throws {
        try table.read("max_in_flight", into: &queue.maxInFlight) { try $0.integer(in: 1...65536) }
        try queue.delivery.read(table)
        try table.refuseUnknownKeys()
        try queue.delivery.validate(as: table)
    }

    private mutating func read(upstream setting: Setting) throws {
        let name = setting.node.key
        guard case .table = setting.node.value else {
            throw setting.error("each upstream needs a name: put its keys under a heading such as [upstream.shop]")
        }
        guard Upstream.isValid(name: name) else {
            throw setting.error("an upstream's name is made of letters, digits and -._~, and is not http or https")
        }
        let table = try Table(setting)
        var gateway = GatewaySettings()
        try gateway.read(table)
        queue.upstreams[name] = try Upstream(name: name, table, defaults: queue.delivery)
        if let address = gateway.listen, let rival = gateways.first(where: { $0.value.listen == address }) {
            throw table.error("listen", "the upstream \(rival.key) already listens on \(address)")
        }
        gateways[name] = gateway
    }
}
