internal import CCurl
import FoundationEssentials
import NetQueueCore

/// A libcurl easy handle, which carries one transfer after another and passes its callbacks to the current one.
final class EasyHandle {
    let pointer: UnsafeMutableRawPointer
    let settings: ConnectionSettings
    var transfer: CurlTransfer?

    private let errorText: UnsafeMutablePointer<CChar>
    private let buffer = HeaderListBuffer()
    // The values last set on the handle, so that unchanged options are not set again.
    private var origin: Origin?
    private var method: HTTPMethod?

    init?(settings: ConnectionSettings, sockets: SocketWatcher) {
        guard let pointer = curl_easy_init() else { return nil }
        errorText = .allocate(capacity: Int(CURL_ERROR_SIZE))
        errorText.initialize(to: 0)
        self.pointer = pointer
        self.settings = settings
        settings.apply(to: pointer)
        nq_set_pointer(pointer, CURLOPT_ERRORBUFFER, errorText)
        sockets.installCloseCallback(on: pointer)
        installCallbacks()
    }

    deinit {
        curl_easy_cleanup(pointer)
        errorText.deallocate()
    }

    /// The object for a libcurl handle, or nil if it is a lookup's or libcurl's own, which have no private pointer.
    static func owning(_ easy: UnsafeMutableRawPointer) -> EasyHandle? {
        nq_get_string(easy, CURLINFO_PRIVATE).map { Unmanaged.fromOpaque($0).takeUnretainedValue() }
    }

    /// libcurl's error text for the last failure. For some codes it quotes a URL.
    var errorDetail: String { String(cString: errorText) }

    func prepare(for request: RawRequest, framing: RequestFraming, isTraced: Bool) {
        nq_set_long(pointer, CURLOPT_VERBOSE, isTraced ? 1 : 0)
        setTarget(request.url)
        if method != request.method {
            method = request.method
            nq_set_string(pointer, CURLOPT_CUSTOMREQUEST, request.method.rawValue)
        }
        let (headers, body) = buffer.fill(headers: request.headers, framing: framing)
        nq_set_pointer(pointer, CURLOPT_HTTPHEADER, headers)
        switch framing {
        case .none:
            nq_set_long(pointer, CURLOPT_HTTPGET, 1)
            if request.method == .head { nq_set_long(pointer, CURLOPT_NOBODY, 1) }
        case .inline(let data):
            setBody(body, length: data.count)
        case .streamed(let length):
            setBody(nil, length: length ?? -1)
        }
    }

    private func setTarget(_ url: RawURL) {
        // A request target goes out untouched, but a proxy for plain http needs the whole URL in its place.
        guard settings.isDirect || url.origin.isSecure else {
            origin = nil
            nq_set_string(pointer, CURLOPT_URL, url.description)
            nq_set_string(pointer, CURLOPT_REQUEST_TARGET, nil)
            return
        }
        if origin != url.origin {
            origin = url.origin
            nq_set_string(pointer, CURLOPT_URL, url.origin.description)
        }
        nq_set_string(pointer, CURLOPT_REQUEST_TARGET, url.target)
    }

    /// Without bytes, libcurl asks the read callback for them.
    private func setBody(_ bytes: UnsafeRawPointer?, length: Int) {
        nq_set_long(pointer, CURLOPT_POST, 1)
        nq_set_size(pointer, CURLOPT_POSTFIELDSIZE_LARGE, length)
        nq_set_pointer(pointer, CURLOPT_POSTFIELDS, bytes)
    }

    private func installCallbacks() {
        // Unretained, because libcurl calls back only while a transfer or the pool holds this handle.
        let context = Unmanaged.passUnretained(self).toOpaque()
        let slots = [
            CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_XFERINFODATA, CURLOPT_PREREQDATA,
            CURLOPT_RESOLVER_START_DATA, CURLOPT_OPENSOCKETDATA, CURLOPT_PRIVATE,
        ]
        for slot in slots { nq_set_pointer(pointer, slot, context) }

        nq_set_resolver_callback(pointer, CURLOPT_RESOLVER_START_FUNCTION) { _, _, context in
            currentTransfer(context)?.mayLookUpHost() == true ? 0 : 1
        }
        nq_set_open_callback(pointer, CURLOPT_OPENSOCKETFUNCTION) { context, _, address in
            address.flatMap { currentTransfer(context)?.openSocket(to: $0) } ?? CURL_SOCKET_BAD
        }
        nq_set_prereq_callback(pointer, CURLOPT_PREREQFUNCTION) { context, address, _, _, localPort in
            let maySend = currentTransfer(context)?.maySend(to: address, from: localPort) == true
            return maySend ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT
        }
        nq_set_data_callback(pointer, CURLOPT_READFUNCTION) { bytes, _, count, context in
            currentTransfer(context)?.supplyBody(into: .init(start: bytes, count: count)) ?? Int(CURL_READFUNC_ABORT)
        }
        nq_set_data_callback(pointer, CURLOPT_HEADERFUNCTION) { bytes, _, count, context in
            currentTransfer(context)?.receiveHeader(.init(start: bytes, count: count)) ?? 0
        }
        nq_set_data_callback(pointer, CURLOPT_WRITEFUNCTION) { bytes, _, count, context in
            currentTransfer(context)?.receiveBody(.init(start: bytes, count: count)) ?? 0
        }
        nq_set_debug_callback(pointer, CURLOPT_DEBUGFUNCTION) { easy, type, bytes, count, _ in
            // libcurl copies this callback to an internal handle that closes connections, and which may outlive the
            // context. So the private pointer is used instead.
            easy.flatMap(EasyHandle.owning)?.transfer?.receiveTrace(.init(start: bytes, count: count), of: type)
            return 0
        }
        nq_set_progress_callback(pointer, CURLOPT_XFERINFOFUNCTION) { context, _, received, _, sent in
            currentTransfer(context)?.report(sent: sent, received: received)
            return 0
        }
    }
}

private func currentTransfer(_ context: UnsafeMutableRawPointer?) -> CurlTransfer? {
    context.flatMap { Unmanaged<EasyHandle>.fromOpaque($0).takeUnretainedValue().transfer }
}

/// How a request's body goes on the wire.
enum RequestFraming {
    /// No body, and no header that announces one.
    case none
    /// A small body, sent in the same write as the headers.
    case inline(Data)
    /// A body that is read as it is sent, in chunks if its length is unknown.
    case streamed(length: Int?)

    private static let maxInlineSize = 16 << 10

    var isStreamed: Bool { if case .streamed = self { true } else { false } }

    init(of request: RawRequest) {
        let method = request.method
        if method == .head {
            self = .none
        } else if request.body.length == 0 {
            // RFC 9110, section 8.6: a length of 0 is sent only where the method expects content.
            self = method == .post || method == .put || method == .patch ? .inline(Data()) : .none
        } else if let data = request.body.data, data.count <= Self.maxInlineSize {
            self = .inline(data)
        } else {
            self = .streamed(length: request.body.length)
        }
    }
}

/// A request's header list and small body, at a fixed address while libcurl points into it.
///
/// It is reused for the next request, whereas `curl_slist_append` would allocate twice for every line.
private final class HeaderListBuffer {
    private var text: [UInt8] = []
    private var lineStarts: [Int] = []
    private var memory = UnsafeMutableRawBufferPointer(start: nil, count: 0)

    deinit { memory.deallocate() }

    /// The pointers are valid until the next call.
    func fill(headers: Headers, framing: RequestFraming) -> (headers: UnsafeRawPointer?, body: UnsafeRawPointer?) {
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
