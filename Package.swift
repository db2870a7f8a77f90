// swift-tools-version: 6.2
import PackageDescription

let settings: [SwiftSetting] = [.enableUpcomingFeature("ExistentialAny")]

func module(_ name: String, uses dependencies: [Target.Dependency]) -> Target {
    .target(name: name, dependencies: dependencies, swiftSettings: settings)
}

func tests(of name: String, using extras: [Target.Dependency] = []) -> Target {
    .testTarget(
        name: "\(name)Tests",
        dependencies: [.target(name: name), "TestSupport"] + extras,
        swiftSettings: settings
    )
}

/// The parsers' properties are tests, unless `make fuzz` asks for them as a libFuzzer program.
let parsers: Target =
    Context.environment["NETQUEUE_FUZZER"] == nil
    ? .testTarget(
        name: "PropertyTests", dependencies: ["NetQueueDaemon"], path: "Tests/Fuzz", exclude: ["Fuzzer.swift"])
    : .executableTarget(
        name: "fuzzer", dependencies: ["NetQueueDaemon"], path: "Tests/Fuzz", exclude: ["PropertyTests.swift"])

let package = Package(
    name: "netqueue",
    products: [
        .library(name: "NetQueue", targets: ["NetQueue"]),
        .library(name: "NetQueueKeyring", targets: ["NetQueueKeyring"]),
        .library(name: "NetQueueTesting", targets: ["NetQueueTesting"]),
        .library(name: "NetQueueURLSession", targets: ["NetQueueURLSession"]),
        .executable(name: "netqueue", targets: ["NetQueueCommandMain"]),
        .executable(name: "netqueued", targets: ["NetQueueDaemonMain"]),
    ],
    targets: [
        // C libraries. Each is wrapped by exactly one module; CLinux is only system headers.
        // None names a pkg-config file, which SwiftPM would look for, and warn about, in every app.
        .systemLibrary(name: "CCurl"),
        .systemLibrary(name: "CLibMD"),
        .systemLibrary(name: "CLinux"),
        .systemLibrary(name: "CMicroHTTPD"),
        .systemLibrary(name: "CPostgres"),
        .systemLibrary(name: "CPSL"),
        .systemLibrary(name: "CSecret"),
        .systemLibrary(name: "CSodium"),
        .systemLibrary(name: "CSQLite"),
        .systemLibrary(name: "CSystemd"),
        .systemLibrary(name: "CZlib"),
        .target(name: "CTOML"),

        // A module imports only modules above it.
        module("NetQueueArguments", uses: []),
        module("NetQueueSystem", uses: ["CLibMD", "CLinux", "CSodium", "CSQLite"]),
        module("NetQueueCore", uses: ["NetQueueSystem", "CZlib"]),
        module("NetQueueCurl", uses: ["NetQueueCore", "CCurl"]),
        module("NetQueueStorage", uses: ["NetQueueCore"]),
        module("NetQueueCache", uses: ["NetQueueStorage"]),
        module("NetQueueCredentials", uses: ["NetQueueStorage", "CPSL"]),
        module("NetQueueJobs", uses: ["NetQueueCore"]),
        module("NetQueueWire", uses: ["NetQueueJobs"]),
        module("NetQueue", uses: ["NetQueueCache", "NetQueueCredentials", "NetQueueCurl", "NetQueueWire"]),
        module("NetQueueKeyring", uses: ["NetQueueStorage", "CSecret"]),
        module("NetQueuePostgres", uses: ["NetQueueJobs", "NetQueueStorage", "CLinux", "CPostgres"]),
        module("NetQueueTesting", uses: ["NetQueueStorage"]),
        module("NetQueueURLSession", uses: ["NetQueueCore"]),
        module("NetQueueHTTPServer", uses: ["NetQueueCore", "CLinux", "CMicroHTTPD"]),
        module(
            "NetQueueGateway", uses: ["NetQueueCache", "NetQueueCredentials", "NetQueueHTTPServer", "NetQueueWire"]),
        module(
            "NetQueueDaemon",
            uses: [
                "NetQueueArguments", "NetQueueCurl", "NetQueueGateway", "NetQueuePostgres", "CLinux", "CSystemd",
                "CTOML",
            ]),
        module("NetQueueCommand", uses: ["NetQueueArguments", "NetQueueWire", "CLinux"]),
        // The daemon frees on one thread what it allocates on another, which glibc's malloc does under a lock.
        .executableTarget(
            name: "NetQueueDaemonMain", dependencies: ["NetQueueDaemon"], linkerSettings: [.linkedLibrary("mimalloc")]),
        .executableTarget(name: "NetQueueCommandMain", dependencies: ["NetQueueCommand"]),

        .target(name: "TestSupport", dependencies: ["NetQueueCore"], path: "Tests/TestSupport"),
        .target(
            name: "JobStoreSuite", dependencies: ["NetQueueJobs", "NetQueueTesting", "TestSupport"],
            path: "Tests/JobStoreSuite"),
        tests(of: "NetQueueSystem"),
        tests(of: "NetQueueCore", using: ["NetQueueTesting"]),
        tests(of: "NetQueueCurl"),
        tests(of: "NetQueueStorage", using: ["NetQueueTesting"]),
        tests(of: "NetQueueCache", using: ["NetQueueTesting"]),
        tests(of: "NetQueueCredentials", using: ["NetQueueTesting"]),
        tests(of: "NetQueueJobs", using: ["JobStoreSuite", "NetQueueTesting"]),
        .testTarget(name: "SimulationTests", dependencies: ["NetQueueJobs", "NetQueueTesting", "TestSupport"]),
        tests(of: "NetQueueWire"),
        tests(of: "NetQueue", using: ["NetQueueTesting", "NetQueueURLSession"]),
        .testTarget(
            name: "MainActorTests",
            dependencies: ["NetQueue", "NetQueueKeyring", "NetQueueTesting", "NetQueueURLSession", "TestSupport"]),
        tests(of: "NetQueueKeyring", using: ["NetQueueTesting"]),
        tests(of: "NetQueuePostgres", using: ["JobStoreSuite", "NetQueueTesting"]),
        tests(of: "NetQueueHTTPServer"),
        tests(of: "NetQueueDaemon", using: ["NetQueueTesting"]),
        tests(of: "NetQueueCommand"),
        parsers,
    ],
    swiftLanguageModes: [.v6],
    cxxLanguageStandard: .cxx17
)

// Only `make bench` builds this. It is a target here so that it shares the release build's modules.
if Context.environment["NETQUEUE_BENCH"] != nil {
    package.targets.append(
        .executableTarget(name: "ClientLoad", dependencies: ["NetQueue"], path: "Benchmarks/ClientLoad"))
}

// SwiftPM rebuilds a module only when a direct dependency changes. Without this, a build after `git pull` could link
// objects that disagree about the layout of a type from further down.
for target in package.targets where target.type != .system {
    let direct = package.targets.filter { other in target.dependencies.contains { $0.name == other.name } }
    let known = Set(direct.map(\.name))
    let indirect = Set(direct.flatMap(\.dependencies).compactMap(\.name)).subtracting(known)
    target.dependencies += indirect.filter { $0.hasPrefix("NetQueue") }.sorted().map { .target(name: $0) }
}

extension Target.Dependency {
    var name: String? {
        switch self {
        case .byNameItem(let name, _), .targetItem(let name, _): name
        default: nil
        }
    }
}
