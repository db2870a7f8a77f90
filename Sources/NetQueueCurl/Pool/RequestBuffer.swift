internal import CCurl
import FoundationEssentials
import NetQueueCore

/// How a request's body goes on the wire.
enum Framing {
    /// No body, and no header that announces one.
    case none
    /// A small body, sent in the same write as the headers.
    case inline(Data)
    /// A body that is read as it is sent, in chunks if its length is unknown.
    case streamed(length: Int?)

    private static let largestInline = 16 << 10

    var isStreamed: Bool { if case .streamed = self { true } else { false } }

    init(of request: RawRequest) {
        let method = request.method
        if method == .head {
            self = .none
        } else if request.body.length == 0 {
            // RFC 9110, section 8.6: a length of 0 is sent only where the method expects content.
            self = method == .post || method == .put || method == .patch ? .inline(Data()) : .none
        } else if let data = request.body.data, data.count <= Self.largestInline {
            self = .inline(data)
        } else {
            self = .streamed(length: request.body.length)
        }
    }
}

/// A request's header list and small body, in memory that stays put while libcurl points into it.
///
/// It is used again for the next request, where `curl_slist_append` would allocate twice for every line.
final class RequestBuffer {
    private var text: [UInt8] = []
    private var lineStarts: [Int] = []
    private var memory = UnsafeMutableRawBufferPointer(start: nil, count: 0)

    deinit { memory.deallocate() }

    /// The pointers are valid until the next call.
    func fill(headers: Headers, framing: Framing) -> (headers: UnsafeRawPointer?, body: UnsafeRawPointer?) {
        text.removeAll(keepingCapacity: true)
        lineStarts.removeAll(keepingCapacity: true)
        for header in headers where !Self.isFraming(header.name) { append(header) }
        if !headers.contains(.accept) { suppress("Accept:") }
        if !headers.contains(.contentType) { suppress("Content-Type:") }
        suppress("Expect:")
        suppress("Proxy-Connection:")
        let bodyStart = text.count
        if case .inline(let data) = framing { data.withUnsafeBytes { text.append(contentsOf: $0) } }

        let listSize = lineStarts.count * MemoryLayout<curl_slist>.stride
        if memory.count < listSize + text.count {
            memory.deallocate()
            memory = .allocate(byteCount: listSize + text.count + 256, alignment: MemoryLayout<curl_slist>.alignment)
        }
        guard let start = memory.baseAddress else { return (nil, nil) }
        let list = start.bindMemory(to: curl_slist.self, capacity: lineStarts.count)
        let strings = (start + listSize).bindMemory(to: CChar.self, capacity: text.count)
        UnsafeMutableRawPointer(strings).copyMemory(from: text, byteCount: text.count)
        for (index, offset) in lineStarts.enumerated() {
            list[index] = curl_slist(
                data: strings + offset, next: index + 1 < lineStarts.count ? list + index + 1 : nil)
        }
        return (UnsafeRawPointer(list), UnsafeRawPointer(strings + bodyStart))
    }

    private static func isFraming(_ name: Header.Name) -> Bool {
        name == .contentLength || name == .transferEncoding || name == .expect
    }

    private func append(_ header: Header) {
        lineStarts.append(text.count)
        if header.value.allBytes(\.isWhitespace) {
            // libcurl's spelling of an empty header.
            text.append(contentsOf: header.name.rawValue.utf8)
            text.append(UInt8(ascii: ";"))
        } else {
            header.appendLine(to: &text)
        }
        text.append(0)
    }

    /// A name with nothing after its colon keeps libcurl from adding that header itself.
    private func suppress(_ line: StaticString) {
        lineStarts.append(text.count)
        line.withUTF8Buffer { text.append(contentsOf: $0) }
        text.append(0)
    }
}
