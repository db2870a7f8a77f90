import NetQueueCore

/// Writes Prometheus's text format, version 0.0.4.
struct Exposition {
    typealias Labels = [(name: String, value: String)]

    enum Kind {
        case counter, gauge
    }

    static let contentType = "text/plain; version=0.0.4; charset=utf-8"

    private(set) var text = ""

    mutating func add(_ kind: Kind, _ name: String, _ help: String, _ value: Int?) {
        add(kind, name, help, series: [([], value)])
    }

    /// A series without a value is left out, and so is a family without a series.
    mutating func add(_ kind: Kind, _ name: String, _ help: String, series: [(labels: Labels, value: Int?)]) {
        var written: Set<String> = []
        for case (let labels, let value?) in series {
            let pairs = labels.map { "\($0.name)=\"\(Self.escaped($0.value))\"" }.joined(separator: ",")
            if written.isEmpty { text += "# HELP netqueue_\(name) \(help)\n# TYPE netqueue_\(name) \(kind)\n" }
            // Two names can be alike once they are printable, and a repeated series spoils the whole scrape.
            guard written.insert(pairs).inserted else { continue }
            text += "netqueue_\(name)\(pairs.isEmpty ? "" : "{\(pairs)}") \(value)\n"
        }
    }

    private static func escaped(_ value: String) -> String {
        value.printable.fields(separatedBy: "\\").joined(separator: "\\\\")
            .fields(separatedBy: "\"").joined(separator: "\\\"")
    }
}
