import FoundationEssentials

/// One event of a `text/event-stream` response, from ``Client/events(_:)``.
public struct ServerSentEvent: Hashable, Sendable {
    /// The event's `data` lines, joined by line feeds.
    public let data: String
    /// The event's `event` field, or "message" if it has none.
    public let type: String
    /// The last `id` that the server has sent, with this event or an earlier one.
    public let id: String?

    /// Makes an event, as for a test.
    public init(data: String, type: String = "message", id: String? = nil) {
        self.data = data
        self.type = type
        self.id = id
    }
}

/// Parses one connection's event stream (HTML Standard, section 9.2.6, "Interpreting an event stream").
struct EventStreamParser {
    private static let longestRetry = Duration.seconds(86400)

    private let limit: Int
    private var lines: LineSplitter
    private var data: [UInt8] = []
    private var type = ""
    private var pendingID: String

    /// The id of the last complete event, or empty. That of an event which was cut short does not count.
    private(set) var lastEventID: String
    /// How long the server wants its client to wait before it reconnects, if it has said.
    private(set) var retry: Duration?

    /// `limit` bounds the bytes of a line, and of an event's data.
    init(lastEventID: String, limit: Int) {
        self.limit = limit
        self.lastEventID = lastEventID
        pendingID = lastEventID
        lines = LineSplitter(limit: limit)
    }

    /// Adds bytes, once ``nextEvent()`` has returned nil.
    mutating func append(_ chunk: Data) { lines.append(chunk) }

    /// The next whole event, or nil if more bytes are needed.
    mutating func nextEvent() throws(RequestError) -> ServerSentEvent? {
        while let line = try lines.nextLine() {
            if !line.isEmpty {
                try readField(line)
            } else if let event = endEvent() {
                return event
            }
        }
        return nil
    }

    /// A comment starts with a colon, so it is a field without a name, and is ignored like any unknown one.
    private mutating func readField(_ line: [UInt8]) throws(RequestError) {
        let name = line.prefix { $0 != UInt8(ascii: ":") }
        var value = line.dropFirst(name.count + 1)
        if value.first == UInt8(ascii: " ") { value.removeFirst() }
        switch String(decoding: name, as: UTF8.self) {
        case "data":
            guard value.count <= limit - data.count else {
                throw RequestError(
                    .tooLarge, "an event is over the limit of \(limit.asByteSize)", mayHaveBeenSent: true)
            }
            data += value
            data.append(UInt8(ascii: "\n"))
        case "event":
            type = String(decoding: value, as: UTF8.self)
        case "id" where !value.contains(0):
            pendingID = String(decoding: value, as: UTF8.self)
        case "retry" where !value.isEmpty && value.allSatisfy(\.isDigit):
            retry = min(Int(digits: value).map { .milliseconds($0) } ?? Self.longestRetry, Self.longestRetry)
        default:
            break
        }
    }

    private mutating func endEvent() -> ServerSentEvent? {
        lastEventID = pendingID
        let type = exchange(&type, with: "")
        if data.isEmpty { return nil }
        return ServerSentEvent(
            data: String(decoding: exchange(&data, with: []).dropLast(), as: UTF8.self),
            type: type.isEmpty ? "message" : type, id: lastEventID.isEmpty ? nil : lastEventID)
    }
}
