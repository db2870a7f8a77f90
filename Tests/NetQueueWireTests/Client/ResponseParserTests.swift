import FoundationEssentials
import NetQueueCore
import Testing

@testable import NetQueueWire

/// The status, the body and how the parser stopped, when it is given `size` bytes at a time.
private func read(_ message: String, size: Int, method: HTTPMethod = .get) -> String {
    var parser = ResponseParser(answering: method)
    var rest = Data(message.utf8)
    var seen = ""
    while true {
        switch parser.next() {
        case .head(let status, _): seen += "\(status) "
        case .body(let data): seen += String(decoding: data, as: UTF8.self)
        case .end: return seen + "."
        case .malformed: return seen + "!"
        case .needsMore:
            if rest.isEmpty { return seen + (parser.endsAtClose ? "." : "?") }
            parser.add(rest.prefix(size))
            rest = rest.dropFirst(size)
        }
    }
}

@Suite struct ResponseParserTests {
    @Test(arguments: [
        ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 202 OK\r\nContent-Length: 2\r\n\r\nabc", "202 ab."),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\na\n\r\n1\r\nb\r\n0\r\n\r\n", "200 a\nb."),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "200 a?"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nab", "200 ab?"),
        ("HTTP/1.0 200 OK\r\n\r\nab", "200 ab."),
        ("HTTP/1.1 204 No Content\r\n\r\n", "204 ."),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffffff\r\n", "200 !"),
        ("HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", "!"),
        ("-ERR unknown command\r\n", "!"),
    ])
    func readsAResponseHoweverItIsSplit(message: String, result: String) {
        for size in [1, 2, 7, 1000] { #expect(read(message, size: size) == result) }
    }

    @Test func aReplyToHeadHasNoBody() {
        #expect(read("HTTP/1.1 202 OK\r\nContent-Length: 9\r\n\r\n", size: 5, method: .head) == "202 .")
    }
}
