import NetQueueCore

/// Builds a response's status and headers from the lines that libcurl passes on.
///
/// Those include any 1xx responses before it, and the trailers after its body.
struct ResponseHead {
    static let maxSize = 256 << 10

    private(set) var status = 0
    private(set) var lines: [Header] = []
    private(set) var interim: [(status: Int, headers: Headers)] = []
    private(set) var isComplete = false
    private var size = 0
    private var interimSize = 0

    var isTooLarge: Bool { size > Self.maxSize }
    var hasBegun: Bool { size > 0 }
    /// Whether 1xx responses, and not the answer's own headers, have taken most of the room.
    var isMostlyInterim: Bool { status < 200 && interimSize > Self.maxSize / 2 }
    var isChunked: Bool { lines.contains { $0.name == .transferEncoding } }

    /// The length of the body, if the headers settle it (RFC 9112, section 6.3).
    var bodyLength: Int? {
        if status == 204 || status == 304 { return 0 }
        if isChunked { return nil }
        let length = lines.last { $0.name == .contentLength }.flatMap { Int(digits: $0.value.utf8) }
        return length == .max ? nil : length
    }

    /// Takes one line, with its line ending.
    mutating func add(_ line: UnsafeRawBufferPointer) {
        guard !isComplete else { return }
        size += line.count
        if status == 0 {
            let code = line.drop { !$0.isWhitespace }.drop(while: \.isWhitespace).prefix(3)
            status = Int(digits: code) ?? 0
            lines.reserveCapacity(12)
        } else if line.first == UInt8(ascii: "\r") || line.first == UInt8(ascii: "\n") {
            endSection()
        } else if line.first?.isWhitespace == true {
            unfold(line.trimmed)
        } else if let header = Header(line: line), header.name.rawValue.isToken {
            lines.append(header)
        }
    }

    private mutating func endSection() {
        // After a 101 the connection no longer speaks HTTP, so no other response follows.
        isComplete = status >= 200 || status == 101
        if isComplete { return }
        if status != 100 { interim.append((status, Headers(lines))) }
        status = 0
        lines = []
        interimSize = size
    }

    /// RFC 9112, section 5.2: a folded line continues the one before, after a space.
    private mutating func unfold(_ rest: some Collection<UInt8>) {
        guard let last = lines.popLast() else { return }
        lines.append(Header(last.name, bytes: (Array(last.valueBytes) + [UInt8(ascii: " ")] + rest).trimmed))
    }
}
