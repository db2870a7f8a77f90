import FoundationEssentials
import NetQueueCore
import NetQueueWire

/// What the `[notify]` command reads on its standard input. It holds no path, query, header or key.
struct Notification: Encodable {
    static let mostJobs = 100

    let format = 1
    let host = ProcessInfo.processInfo.hostName
    let at = Date()
    /// One line for a person.
    var summary = ""
    /// How many jobs have failed since the last notification.
    var failedCount = 0
    /// The first of them.
    var failed: [EventView] = []
    var problems: [StatusView.Problem] = []

    var isEmpty: Bool { failedCount == 0 && problems.isEmpty }

    func encoded() throws -> Data {
        var copy = self
        let failures = failedCount > 0 ? ["\(failedCount.counting("job")) failed."] : []
        let others = problems.count > 1 ? ["And \((problems.count - 1).counting("other problem"))."] : []
        copy.summary = (failures + problems.prefix(1).map(\.cause) + others).joined(separator: " ").printable
        return try WireCoding.encode(copy) + "\n".utf8
    }
}
