import FoundationEssentials
import NetQueueCore

/// The cookies in the files of curl's -b: Netscape's format, or response headers. They are read once, when queueing.
struct CookieFile {
    private struct Entry {
        var name: String
        var value: String
        /// Empty for a cookie that is sent to any host.
        var domain = ""
        var includesSubdomains = true
        var path = ""
        var isSecure = false
        var expiry: Date?

        var specificity: (Int, Int, Int) { (path.count, domain.count, name.count) }
    }

    private var cookies: [Entry] = []

    /// A line in neither format is skipped, because a file of response headers has other headers too.
    mutating func add(line: String, now: Date) {
        let cookie =
            if let (name, rest) = line.cut(at: ":"), Header.Name(name) == .setCookie {
                Self.cookie(header: rest, now: now)
            } else {
                Self.cookie(netscape: line)
            }
        guard let cookie else { return }
        cookies.removeAll { ($0.name, $0.domain, $0.path) == (cookie.name, cookie.domain, cookie.path) }
        if cookie.expiry.map({ $0 > now }) ?? true { cookies.append(cookie) }
    }

    /// The "name=value" pairs for a URL (RFC 6265, section 5.4), in curl's order.
    func pairs(for url: RawURL) -> [String] {
        let host = url.origin.host
        let isTrusted = url.origin.isSecure || ["localhost", "127.0.0.1", "[::1]"].contains(host)
        let matching = cookies.filter { cookie in
            let folder = cookie.path.hasSuffix("/") ? cookie.path : cookie.path + "/"
            let isBelow = cookie.includesSubdomains && host.hasSuffix("." + cookie.domain)
            let isForHost = cookie.domain.isEmpty || host == cookie.domain || isBelow
            return isForHost && (url.path + "/").hasPrefix(folder) && (isTrusted || !cookie.isSecure)
        }
        return matching.reversed().sorted { $0.specificity > $1.specificity }.map { "\($0.name)=\($0.value)" }
    }

    private static func cookie(netscape line: String) -> Entry? {
        let mark = "#HttpOnly_"
        let fields = String(line.dropFirst(line.hasPrefix(mark) ? mark.count : 0)).fields(separatedBy: "\t")
        guard (6...7).contains(fields.count), !fields[0].hasPrefix("#"), let expiry = Int(digits: fields[4].utf8)
        else { return nil }
        return Entry(
            name: fields[5], value: fields.count == 7 ? fields[6] : "", domain: normalized(domain: fields[0]),
            includesSubdomains: fields[1].equalsIgnoringCase("TRUE"), path: fields[2],
            isSecure: fields[3].equalsIgnoringCase("TRUE"),
            expiry: expiry == 0 ? nil : Date(timeIntervalSince1970: Double(expiry)))
    }

    private static func cookie(header: String, now: Date) -> Entry? {
        let parts = header.fields(separatedBy: ";")
        guard let (name, value) = parts.first?.cut(at: "=") else { return nil }
        var cookie = Entry(name: name.trimmed, value: value.trimmed)
        for part in parts.dropFirst() {
            let (attribute, text) = part.cut(at: "=") ?? (part, "")
            switch attribute.trimmed.lowercased() {
            case "domain": cookie.domain = normalized(domain: text.trimmed)
            case "path": cookie.path = text.trimmed
            case "secure": cookie.isSecure = true
            case "expires": cookie.expiry = cookie.expiry ?? HTTPDate.parse(text.trimmed)
            case "max-age": cookie.expiry = Int(text.trimmed).map { now + Double($0) }
            default: break
            }
        }
        return cookie
    }

    private static func normalized(domain: String) -> String { domain.drop { $0 == "." }.lowercased() }
}
