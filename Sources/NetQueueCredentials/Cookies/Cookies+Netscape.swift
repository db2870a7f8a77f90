import FoundationEssentials
import NetQueueCore

extension Cookies {
    /// Reads a Netscape cookies.txt, as curl, wget, Python and browser extensions write it. Errors quote no field.
    package init(netscapeFile file: Data) throws(InputError) {
        let text = try TextDecoder.text(of: file)
        let lines = text.fields(separatedBy: text.utf8.contains(10) ? "\n" : "\r")
        var cookies: [Cookie] = []
        for (index, line) in lines.enumerated() {
            do {
                if let cookie = try Self.cookie(inLine: line.trimmed) { cookies.append(cookie) }
            } catch {
                throw InputError("line \(index + 1) of the cookie file \(error)")
            }
        }
        guard cookies.count <= Self.mostInAll else {
            throw InputError(
                "the cookie file has \(cookies.count) cookies, and a jar holds \(Self.mostInAll); export only one site's"
            )
        }
        // Where two exports were joined, the later cookie counts.
        self.init(
            cookies.indices.filter { !cookies[($0 + 1)...].contains(where: cookies[$0].replaces) }.map { cookies[$0] })
    }

    private static func cookie(inLine line: String) throws(InputError) -> Cookie? {
        // curl hides these from older readers by making them look like comments.
        let marker = "#HttpOnly_".utf8
        let bytes = Data(line.utf8.dropFirst(line.utf8.starts(with: marker) ? marker.count : 0))
        if bytes.isEmpty || bytes.first == UInt8(ascii: "#") { return nil }

        let fields = fields(in: bytes)
        guard fields.count >= 6 else {
            throw InputError("does not have the fields domain, subdomains, path, secure, expiry, name and value")
        }
        let value = fields.dropFirst(6).first ?? Data()
        guard !bytes.contains(where: \.isForbiddenInCookie), !(fields[5] + value).contains(UInt8(ascii: ";")) else {
            throw InputError("has a semicolon or a control character, which a cookie cannot hold")
        }
        guard !value.contains(9) else { throw InputError("has more than seven fields") }
        guard fields[5].count + value.count <= Cookie.maximumSize else {
            throw InputError("has a cookie over the limit of \(Cookie.maximumSize) bytes")
        }
        guard fields[2].first == UInt8(ascii: "/") else { throw InputError("has a path that does not start with /") }
        // wget writes a port after the domain.
        let authority = String(decoding: fields[0].drop { $0 == UInt8(ascii: ".") }, as: UTF8.self)
        guard
            let host = (try? RawURL("http://" + authority))?.origin.host
                ?? (try? RawURL("http://[\(authority)]"))?.origin.host
        else { throw InputError("does not start with a valid domain") }
        let cookie = try Cookie(
            name: fields[5], value: value, domain: host,
            isHostOnly: !flag(fields[1]) || CookieDomain.isPublicSuffix(host), path: fields[2],
            expiry: expiry(fields[4]), isSecure: flag(fields[3]))
        // Browsers keep cookies without a name, which RFC 6265 ignores.
        return cookie.name.isEmpty ? nil : cookie
    }

    /// Copying from a terminal, or saving in some editors, turns tabs into spaces.
    private static func fields(in line: Data) -> [Data] {
        let separator: UInt8 = line.contains(9) ? 9 : 0x20
        return line.split(separator: separator, maxSplits: 6, omittingEmptySubsequences: separator != 9)
            .map { Data($0.trimmed) }
    }

    private static func flag(_ field: Data) throws(InputError) -> Bool {
        switch String(decoding: field, as: UTF8.self).lowercased() {
        case "true": true
        case "false": false
        default: throw InputError("must have TRUE or FALSE in its second and fourth fields")
        }
    }

    /// Writers mark a session cookie with 0, -1 or nothing, and some write a floating-point number.
    private static func expiry(_ field: Data) throws(InputError) -> Int? {
        if field.isEmpty || field.elementsEqual("-1".utf8) { return nil }
        guard field.first?.isDigit == true, let seconds = Double(String(decoding: field, as: UTF8.self)) else {
            throw InputError("has an expiry that is not a number of seconds")
        }
        return seconds == 0 ? nil : Date(timeIntervalSince1970: seconds).milliseconds
    }
}
