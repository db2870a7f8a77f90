import NetQueueCore

/// Reads the keys of one TOML table. It records each key that it is asked for, so that `refuseUnknownKeys` can reject
/// the others and suggest the nearest, with no separate list of valid keys.
final class ConfigTable {
    private let setting: ConfigSetting
    private let members: [TOMLNode]
    private var known: [String] = []

    init(_ setting: ConfigSetting) throws {
        guard case .table(let members) = setting.node.value else {
            throw setting.error("expected a table, written [\(setting.key)], but found \(setting.kind)")
        }
        self.setting = setting
        self.members = members
    }

    /// Every member, for a table whose keys are names that the user chose.
    var all: [ConfigSetting] { members.map(setting.member) }

    subscript(key: String) -> ConfigSetting? {
        known.append(key)
        return members.first { $0.key == key }.map(setting.member)
    }

    func table(_ key: String) throws -> ConfigTable? { try self[key].map(ConfigTable.init) }

    /// Sets `value` from a key, if the table has it.
    func read<Value>(_ key: String, into value: inout Value, as convert: (ConfigSetting) throws -> Value) throws {
        if let setting = self[key] { value = try setting.converted(by: convert) }
    }

    /// An error about a key, which points to the table if the key is absent.
    func error(_ key: String, _ reason: String) -> ConfigurationError {
        (self[key] ?? setting.member(TOMLNode(key: key, line: setting.node.line, value: .dateTime))).error(reason)
    }

    /// The table's keys that `read` asks for.
    func keysFound(by read: () throws -> Void) rethrows -> [String] {
        let earlier = known.count
        try read()
        return known[earlier...].filter(has)
    }

    func has(_ key: String) -> Bool { members.contains { $0.key == key } }

    /// Throws for the first key that has not been asked for, and is not among those that will be read `later`.
    func refuseUnknownKeys(later: [String] = []) throws {
        known += later
        guard let unknown = members.first(where: { !known.contains($0.key) }) else { return }
        var reason = "unknown key"
        if let home = Self.tablesOfMisplacedKeys.first(where: { $0.keys.contains(unknown.key) }) {
            reason += " here; it belongs under \(home.table). The nearest valid key here is"
            reason += " \(unknown.key.nearest(in: known) ?? "none")"
        } else if let nearest = unknown.key.nearest(in: known) {
            reason += "; did you mean \(nearest)?"
        }
        throw setting.member(unknown).error(reason)
    }

    /// Where keys that are often misplaced belong, for the error message.
    private static let tablesOfMisplacedKeys: [(table: String, keys: Set<String>)] = [
        ("[storage]", ["backend", "keep_bodies", "keep_delivered", "keep_delivered_size", "keep_failed", "key_file"]),
        ("[storage] or [cache]", ["max_size"]),
        ("[link]", ["budget", "bandwidth"]),
        ("[delivery] or [upstream.NAME]", ["when_full", "order", "metered"]),
        ("[[upstream.NAME.route]]", ["batch", "compress", "queued", "collection", "ignore_query", "upload"]),
        ("[notify]", ["command", "stuck_after"]),
        (
            "[delivery]",
            ["max_in_flight", "drain_on_stop", "concurrency", "timeout", "max_attempts", "rate", "proxy", "ca_file"]
        ),
        ("[upstream.NAME]", ["url", "listen", "credential", "probe", "never_queue", "offline_paths", "queue_after"]),
        ("[[delivery.answer]] or [[upstream.NAME.answer]]", ["answer", "means"]),
    ]
}

/// What is wrong with a configuration file, and where. It never quotes a value that may hold a secret.
struct ConfigurationError: Error, Equatable, CustomStringConvertible {
    var file: String
    var line: Int?
    /// In full, as in `upstream.shop.url`.
    var key: String?
    var reason: String

    /// Such as "/etc/netqueue/netqueue.toml:7: delivery.timeout: …".
    var description: String {
        [file + (line.map { ":\($0)" } ?? ""), key, reason].compactMap { $0 }.joined(separator: ": ").printable
    }
}
