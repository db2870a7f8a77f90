internal import CCurl

/// How the libcurl that is loaded behaves, which may be newer than the headers that this was built with.
enum CurlLibrary {
    /// As in `LIBCURL_VERSION_NUM`: 0x075801 is 7.88.1.
    static let version = curl_version_info(CURLVERSION_FIRST).pointee.version_num
    /// Whether it can turn a host name beyond ASCII into its IDNA form.
    static let supportsIDN = curl_version_info(CURLVERSION_FIRST).pointee.features & CURL_VERSION_IDN != 0

    /// Whether it checks every idle connection for a hang-up before reusing it. 8.23 trusts one that it saw lately.
    static var checksEveryReusedConnection: Bool { version < 0x081100 }
    /// Whether only `REFUSED_STREAM` makes it retry on an open connection without reporting an error. Early releases
    /// of version 8 do so after other resets too.
    static var isSilentRetryARefusal: Bool { !(0x080000..<0x080500).contains(version) }
}
