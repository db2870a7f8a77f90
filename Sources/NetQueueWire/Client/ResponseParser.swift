import FoundationEssentials
import NetQueueCore

/// Reads one HTTP/1.1 response (RFC 9112) from bytes that arrive in pieces.
struct ResponseParser {
    enum Step: Equatable {
        case head(status: Int, headers: Headers)
        case body(Data)
        case end
        case needsMore
        case malformed
    }

    private enum State {
        case statusLine
        case headers(status: Int, Headers)
        case counted(remaining: Int)
        case chunkSize
        case chunk(remaining: Int)
        case chunkEnd
        case untilClose
        case done
    }

    /// Far above any head that the daemon passes on; it only bounds what another program could make us hold.
    private static let longestHead = 1 << 20

    private let expectsBody: Bool
    private var state = State.statusLine
    private var buffer = Data()
    private var headSize = 0

    /// The length of the body, once the head has declared one.
    private(set) var length: Int?

    init(answering method: HTTPMethod) { expectsBody = method != .head }

    /// Whether the connection may close here without cutting the response short.
    var endsAtClose: Bool {
        if case .untilClose = state { true } else { false }
    }

    mutating func add(_ data: Data) { buffer = buffer.isEmpty ? data : Data(buffer) + data }

    mutating func next() -> Step {
        while true {
            switch state {
            case .done, .counted(remaining: 0):
                return .end
            case .chunk(remaining: 0):
                state = .chunkEnd
            case .counted(let remaining):
                return take(upTo: remaining) { .counted(remaining: remaining - $0) }
            case .chunk(let remaining):
                return take(upTo: remaining) { .chunk(remaining: remaining - $0) }
            case .untilClose:
                return take(upTo: .max) { _ in .untilClose }
            case .statusLine, .headers, .chunkSize, .chunkEnd:
                guard let end = buffer.firstIndex(of: UInt8(ascii: "\n")) else {
                    return buffer.count > Self.longestHead ? .malformed : .needsMore
                }
                let line = [UInt8](buffer[..<end])
                buffer = buffer[end...].dropFirst()
                if let step = read(line: line.trimmed) { return step }
            }
        }
    }

    private mutating func take(upTo limit: Int, then nextState: (Int) -> State) -> Step {
        if buffer.isEmpty { return .needsMore }
        let data = Data(buffer.prefix(min(limit, buffer.count)))
        buffer = buffer.dropFirst(data.count)
        state = nextState(data.count)
        return .body(data)
    }

    private mutating func read(line: ArraySlice<UInt8>) -> Step? {
        switch state {
        case .statusLine:
            guard line.starts(with: "HTTP/1.".utf8), let status = Int(digits: line.dropFirst(9).prefix(3)) else {
                return .malformed
            }
            state = .headers(status: status, Headers())
        case .headers(let status, let headers) where line.isEmpty:
            if status >= 200 { return beginBody(status: status, headers: headers) }
            state = .statusLine
        case .headers(let status, var headers):
            headSize += line.count
            guard let header = Header(line: line), headSize <= Self.longestHead else { return .malformed }
            headers.append(header)
            state = .headers(status: status, headers)
        case .chunkSize:
            let digits = String(decoding: line.prefix { $0.hexValue != nil }, as: UTF8.self)
            guard let size = Int(digits, radix: 16) else { return .malformed }
            state = size == 0 ? .done : .chunk(remaining: size)
        default:
            guard line.isEmpty else { return .malformed }
            state = .chunkSize
        }
        return nil
    }

    /// RFC 9112, section 6.3.
    private mutating func beginBody(status: Int, headers: Headers) -> Step {
        if !expectsBody || status == 204 || status == 304 {
            (state, length) = (.done, 0)
        } else if headers.contains(.transferEncoding) {
            state = .chunkSize
        } else if let declared = headers[.contentLength] {
            guard let count = Int(digits: declared.utf8) else { return .malformed }
            (state, length) = (.counted(remaining: count), count)
        } else {
            state = .untilClose
        }
        return .head(status: status, headers: headers)
    }
}
