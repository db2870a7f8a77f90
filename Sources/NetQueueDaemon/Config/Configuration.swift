import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs
import NetQueuePostgres
import NetQueueSystem

/// The daemon's settings, as read from `netqueue.toml`. A new value holds the defaults.
struct Configuration: Sendable {
    /// Where jobs are kept. A change takes a restart.
    struct StorageSettings: Equatable, Sendable {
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
        /// Whether jobs and the cache are encrypted. Credentials always are.
        var encrypt = false
        /// How long a daemon on PostgreSQL may be silent before the others take over its jobs.
        var lease = Duration.seconds(15)
    }

    struct NotifySettings: Equatable, Sendable {
        /// A program and its arguments, or nothing.
        var command: [String] = []
        var stuckAfter = Duration.seconds(3600)
    }

    private static let maxFileSize = 4 << 20

    /// The file that this was read from, if there was one.
    var file: String?
    var storage = StorageSettings()
    var queue = QueueSettings()
    var cacheMaxSize = 1 << 30
    var notify = NotifySettings()
    /// How long deliveries go on after SIGTERM.
    var drainOnStop = Duration.zero
    /// Where `/metrics` is served besides the socket.
    var metricsAddress: ListenAddress?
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

    /// Reads sequentially, so that the path may be a pipe, and up to a limit, in case it is an endless device.
    private static func contents(of path: String) throws -> Data {
        let file = try File(path)
        var contents = Data()
        var buffer = [UInt8](repeating: 0, count: 16 << 10)
        while contents.count <= maxFileSize {
            let count = try systemCall("read \(path)") { Glibc.read(file.descriptor, &buffer, buffer.count) }
            if count == 0 { return contents }
            contents.append(buffer, count: count)
        }
        throw InputError("the file is over the limit of \(maxFileSize.asByteSize)")
    }
}

extension Configuration {
    /// Reads the text of `file`, against whose folder relative paths are resolved.
    init(parsing text: String, file: String) throws {
        self.init(file: file)
        let root = try ConfigTable(ConfigSetting(node: TOMLNode.parse(text, file: file), key: "", file: file))
        try root.refuseUnknownKeys(later: [
            "storage", "cache", "notify", "log", "link", "metrics", "delivery", "upstream",
        ])
        if let table = try root.table("storage") { try read(storage: table) }
        if let table = try root.table("cache") {
            try table.read("max_size", into: &cacheMaxSize) { try $0.size() }
            try table.refuseUnknownKeys()
        }
        if let table = try root.table("notify") { try read(notify: table) }
        if let table = try root.table("log") {
            try table.read("level", into: &logLevel) { try $0.choice() }
            try table.refuseUnknownKeys()
        }
        if let table = try root.table("link") { try queue.link.read(table) }
        if let table = try root.table("delivery") {
            try table.read("max_in_flight", into: &queue.maxInFlight) { try $0.integer(in: 1...65536) }
            try table.read("drain_on_stop", into: &drainOnStop) { try $0.duration() }
            try queue.delivery.read(table)
            try table.refuseUnknownKeys()
            try queue.delivery.validate(as: table)
        }
        for upstream in try root.table("upstream")?.all ?? [] { try read(upstream: upstream) }
        if let table = try root.table("metrics") {
            try table.read("listen", into: &metricsAddress) { try $0.listenAddress() }
            try table.refuseUnknownKeys()
            try refuseSharing(metricsAddress, in: table)
        }
    }

    private mutating func read(storage table: ConfigTable) throws {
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
        try table.read("encrypt", into: &storage.encrypt) { try $0.flag() }
        try table.read("max_size", into: &queue.maxSize) { try $0.positiveSize() }
        try table.read("keep_delivered", into: &queue.keepDelivered) { try Self.retention($0) }
        try table.read("keep_bodies", into: &queue.keepsBodies) { try $0.flag() }
        try table.read("keep_delivered_size", into: &queue.keepDeliveredSize) { try $0.size() }
        try table.read("keep_failed", into: &queue.keepFailed) { try Self.retention($0) }
        try table.refuseUnknownKeys()
        if storage.backend == .postgres, storage.url == nil {
            throw table.error("url", "the postgres backend needs a URL, such as \"postgresql:///netqueue\"")
        }
        if storage.backend != .postgres, storage.url != nil {
            throw table.error("url", "only the postgres backend has a URL; add backend = \"postgres\", or remove it")
        }
    }

    /// A retention time, raised to the minimum so that a caller who waits for a job can still read how it ended.
    private static func retention(_ setting: ConfigSetting) throws -> Duration? {
        try setting.duration(orEndless: "forever", by: setting.duration).map {
            max($0, QueueSettings.shortestRetention)
        }
    }

    private mutating func read(notify table: ConfigTable) throws {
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

    private mutating func read(upstream setting: ConfigSetting) throws {
        let name = setting.node.key
        guard case .table = setting.node.value else {
            throw setting.error("each upstream needs a name: put its keys under a heading such as [upstream.shop]")
        }
        guard Upstream.isValid(name: name) else {
            throw setting.error("an upstream's name is made of letters, digits and -._~, and is not http or https")
        }
        let table = try ConfigTable(setting)
        var gateway = GatewaySettings()
        try gateway.read(table)
        let routes = try table["route"].map { try RouteConfiguration.list(in: $0, hasGateway: gateway.listen != nil) }
        gateway.routes = routes?.map(\.gateway) ?? []
        if let target = gateway.prefetch.first(where: { gateway.routes.longestMatch(for: $0)?.kind == .write }) {
            throw table.error("prefetch", "a GET of \(target) is a write, as its route's kind says")
        }
        queue.upstreams[name] = try Upstream(name: name, table, defaults: queue.delivery)
        queue.upstreams[name]?.routes = routes?.map(\.delivery) ?? []
        try refuseSharing(gateway.listen, in: table)
        gateways[name] = gateway
    }

    private func refuseSharing(_ address: ListenAddress?, in table: ConfigTable) throws {
        guard let address, let other = gateways.first(where: { $0.value.listen == address }) else { return }
        throw table.error("listen", "the upstream \(other.key) already listens on \(address)")
    }
}
