internal import CCurl
import Glibc
import NetQueueCore

/// libcurl's report of a failed transfer, translated to the kind and message of a `RequestError`.
struct CurlFailure {
    /// `CURLE_TOO_LARGE`, which older headers lack.
    private static let tooLargeCode: UInt32 = 100

    var code: CURLcode
    /// libcurl's error text. It can quote a URL or a proxy's password, so it is shown only for codes where it cannot.
    var detail = ""
    var systemError: Int32 = 0
    /// The status of a proxy's answer to CONNECT, or 0.
    var proxyStatus = 0

    /// Whether libcurl refused a response's head for its size. Before 8.6 it reports a long line as out of memory.
    var isHeadTooLarge: Bool {
        code == CURLE_OUT_OF_MEMORY || code.rawValue == Self.tooLargeCode || detail.hasPrefix("Too large response")
    }

    /// Whether a failure to connect is the proxy's, because it came before the tunnel to the server was open.
    func isFault(of proxy: ProxyAddress) -> Bool {
        if proxy.speaksHTTP { return !(200..<300).contains(proxyStatus) }
        return ![CURLE_SSL_CONNECT_ERROR, CURLE_PEER_FAILED_VERIFICATION, CURLE_SSL_ISSUER_ERROR].contains(code)
    }

    func explained(for proxy: ProxyAddress) -> String {
        if proxyStatus >= 300 { return "\(proxy) refused the connection with status \(proxyStatus)" }
        return "cannot use \(proxy): \(explained(wasSent: false).message)"
    }

    /// The kind of failure and its cause, given whether the request had started to go out.
    func explained(wasSent: Bool) -> (kind: RequestError.Kind, message: String) {
        if wasSent { return (.connectionLost, causeAfterSending) }
        switch code {
        case CURLE_PEER_FAILED_VERIFICATION, CURLE_SSL_ISSUER_ERROR:
            return (.untrusted, "the certificate does not verify: \(safeDetail)")
        case CURLE_SSL_CACERT_BADFILE:
            return (.local, "cannot use the CA file: \(safeDetail)")
        case CURLE_SSL_CERTPROBLEM:
            return (.local, "cannot use the client certificate or its key: \(safeDetail)")
        case CURLE_OUT_OF_MEMORY, CURLE_FAILED_INIT, CURLE_BAD_FUNCTION_ARGUMENT:
            return (.local, "libcurl failed: \(summary)")
        case CURLE_URL_MALFORMAT:
            return (.invalidRequest, "the URL's host cannot be used")
        default:
            return (.offline, causeBeforeSending)
        }
    }

    private var causeBeforeSending: String {
        switch code {
        case CURLE_COULDNT_RESOLVE_HOST: "the DNS lookup found no address"
        case CURLE_COULDNT_RESOLVE_PROXY: "its URL is not valid, or the DNS lookup found no address"
        case CURLE_OPERATION_TIMEDOUT: "connecting timed out"
        case CURLE_SSL_CONNECT_ERROR: "the TLS handshake failed: \(safeDetail)"
        case CURLE_COULDNT_CONNECT where systemError != 0:
            "cannot connect: \(String(cString: strerror(systemError)).lowercased())"
        default: "cannot connect: \(summary)"
        }
    }

    private var causeAfterSending: String {
        switch code {
        case CURLE_PARTIAL_FILE: "the response was cut short"
        case CURLE_UNSUPPORTED_PROTOCOL, CURLE_WEIRD_SERVER_REPLY: "the response is not valid HTTP"
        case CURLE_RECV_ERROR, CURLE_SEND_ERROR, CURLE_HTTP2, CURLE_HTTP2_STREAM: "the connection broke: \(safeDetail)"
        case CURLE_OK, CURLE_GOT_NOTHING, CURLE_SEND_FAIL_REWIND, CURLE_ABORTED_BY_CALLBACK, CURLE_COULDNT_CONNECT,
            CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_RESOLVE_PROXY:
            "the connection closed without a response"
        default: "the connection broke: \(summary)"
        }
    }

    private var summary: String { String(cString: curl_easy_strerror(code)) }
    private var safeDetail: String { detail.isEmpty ? summary : detail.trimmed.printable }
}

extension CurlFailure {
    init(_ code: CURLcode, on handle: EasyHandle) {
        self.init(
            code: code, detail: handle.errorDetail,
            systemError: Int32(clamping: nq_get_long(handle.pointer, CURLINFO_OS_ERRNO)),
            proxyStatus: nq_get_long(handle.pointer, CURLINFO_HTTP_CONNECTCODE))
    }
}
