internal import CCurl
import NetQueueCore

/// A libcurl easy handle, which carries one transfer after another and passes its callbacks to the current one.
final class EasyHandle {
    let pointer: UnsafeMutableRawPointer
    let settings: ConnectionSettings
    var transfer: Transfer?

    private let errorText: UnsafeMutablePointer<CChar>
    private let buffer = RequestBuffer()
    // What libcurl already has, and so need not be told again.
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
        sockets.observeClosing(by: pointer)
        installCallbacks()
    }

    deinit {
        curl_easy_cleanup(pointer)
        errorText.deallocate()
    }

    /// libcurl's own account of the last failure. For some codes it quotes a URL.
    var errorDetail: String { String(cString: errorText) }

    func prepare(for request: RawRequest, framing: Framing, isTraced: Bool) {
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
        // Unretained, because libcurl calls back only while the pool holds this handle.
        let context = Unmanaged.passUnretained(self).toOpaque()
        let slots = [
            CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_READDATA, CURLOPT_XFERINFODATA, CURLOPT_PREREQDATA,
            CURLOPT_RESOLVER_START_DATA, CURLOPT_OPENSOCKETDATA, CURLOPT_DEBUGDATA, CURLOPT_PRIVATE,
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
        nq_set_debug_callback(pointer, CURLOPT_DEBUGFUNCTION) { easy, type, bytes, count, context in
            // libcurl lends this callback to a handle of its own that closes connections, and may outlive this one.
            guard let easy, nq_get_string(easy, CURLINFO_PRIVATE) != nil else { return 0 }
            currentTransfer(context)?.receiveTrace(.init(start: bytes, count: count), of: type)
            return 0
        }
        nq_set_progress_callback(pointer, CURLOPT_XFERINFOFUNCTION) { context, _, received, _, sent in
            currentTransfer(context)?.report(sent: sent, received: received)
            return 0
        }
    }
}

private func currentTransfer(_ context: UnsafeMutableRawPointer?) -> Transfer? {
    context.flatMap { Unmanaged<EasyHandle>.fromOpaque($0).takeUnretainedValue().transfer }
}
