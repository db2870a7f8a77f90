import NetQueueCore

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
