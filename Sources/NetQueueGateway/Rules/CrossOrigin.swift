import NetQueueCore
import NetQueueHTTPServer

/// The CORS protocol, for a page whose origin is in `allow_origins` (Fetch standard, section 3.3).
enum CrossOrigin {
    /// The answer to a preflight, or nil if the request is not one. It must not need the server, which may be away.
    static func preflightResponse(to request: ServerRequest) -> RawResponse? {
        guard request.method == .options, let method = request.headers["Access-Control-Request-Method"] else {
            return nil
        }
        var headers: Headers = ["Access-Control-Allow-Methods": method, "Access-Control-Max-Age": "600"]
        headers["Access-Control-Allow-Headers"] = request.headers["Access-Control-Request-Headers"]
        if request.headers.contains("Access-Control-Request-Private-Network") {
            headers["Access-Control-Allow-Private-Network"] = "true"
        }
        return RawResponse(status: 204, headers: headers)
    }

    /// Lets `origin` read the reply. The server's own grants are replaced, since a stored one may name another page.
    static func grant(_ headers: inout Headers, to origin: String) {
        headers["Access-Control-Allow-Origin"] = origin
        headers["Access-Control-Allow-Credentials"] = "true"
        headers.append(
            Header("Access-Control-Expose-Headers", "Age, Cache-Status, Location, Netqueue-Job, Netqueue-Pending"))
        headers.append(Header("Vary", "Origin"))
    }
}
