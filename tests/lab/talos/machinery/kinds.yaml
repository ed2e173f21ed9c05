# The fields of each kind of document that 1.13 or 1.14 added or changed, by the release that did.
# Read from pkg/machinery/config/types. A field without a list of its own is not looked into.
12:
  DHCPv4Config: {name, routeMetric, ignoreHostname, clientIdentifier, duidRaw}
  ExistingVolumeConfig: {name, discovery: {volumeSelector: {match}}, mount: {readOnly}}
  RawVolumeConfig: {name, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options}}
  ResolverConfig: {nameservers: {address}, searchDomains: {domains, disableDefault}}
  SwapVolumeConfig: {name, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options}}
  TimeSyncConfig: {enabled, bootTimeout, ntp: {servers}, ptp: {devices}}
  UserVolumeConfig: {name, volumeType, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, filesystem: {type, projectQuotaSupport}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options}}
  VolumeConfig: {name, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options}}
13:
  BlackholeRouteConfig: {name, metric}
  EnvironmentConfig: {variables}
  ExistingVolumeConfig: {name, discovery: {volumeSelector: {match}}, mount: {readOnly, disableAccessTime, secure}}
  ExternalVolumeConfig: {name, filesystemType, mount: {readOnly, disableAccessTime, secure, virtiofs: {tag}}}
  ImageVerificationConfig: {rules}
  KubeSpanConfig: {enabled, advertiseKubernetesNetworks, allowDownPeerBypass, harvestExtraEndpoints, mtu, filters: {endpoints, excludeAdvertisedNetworks}}
  RoutingRuleConfig: {name, src, dst, table, action, iifName, oifName, fwMark, fwMask}
  TCPProbeConfig: {name, interval, failureThreshold, endpoint, timeout}
  UserVolumeConfig: {name, volumeType, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, filesystem: {type, projectQuotaSupport}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options}, mount: {disableAccessTime, secure}}
  VRFConfig: {name, hardwareAddr, links, table, up, mtu, addresses: {address, routePriority}, routes: {destination, gateway, source, metric, mtu, table}, multicast}
  VolumeConfig: {name, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options}, mount: {secure}}
14:
  BGPInstanceConfig: {name, vrf, localASN, routerID, routeSource, advertise, multipath, maxPaths, installRoutes, importRoutes: {bgpInstance, prefixes}, neighbors: {address, link, peerASN, localASN, passive, holdTime, bfd: {transmitInterval, receiveInterval, detectMultiplier}}}
  CRIBaseRuntimeSpecConfig: {overrides}
  CRICustomizationConfig: {name, content}
  ContainerConfig: {name, image, entrypoint, args, workingDir, runAs: {uid, gid}, environment, mounts: {userVolume: {name, destination, options}, tmpfs: {destination, size, options}, hostPath: {source, destination, options}}, security: {profile, capabilities: {add, drop}}, network: {mode}, resources: {limits: {cpu, memory}}, dependsOn: {paths, networks, time, containers}}
  DHCPv4Config: {name, routeMetric, ignoreHostname, ignoreRoutes, clientIdentifier, duidRaw}
  DiscoveryIdentityConfig: {clusterID, clusterSecret}
  DiscoveryServiceConfig: {name, endpoint}
  EtcFileConfig: {name, mode, contents}
  ExistingVolumeConfig: {name, discovery: {volumeSelector: {match}}, mount: {readOnly, disableAccessTime, secure}, trim: {enabled, interval}, scrub: {enabled, interval}}
  FilesystemScrubConfig: {interval}
  FilesystemTrimConfig: {interval}
  HTTPProbeConfig: {name, interval, failureThreshold, url, timeout}
  ImageCacheConfig: {local: {enabled}}
  KernelModuleConfig: {name, parameters}
  KubeAPIServerCAConfig: {issuingCA, acceptedCAs}
  KubeAPIServerConfig: {image, extraArgs, env, resources: {requests, limits}, apiPort, certExtraSANs, startupProbes}
  KubeAdmissionControlConfig: {name, configuration}
  KubeAggregatorCAConfig: {issuingCA, acceptedCAs}
  KubeAuditPolicyConfig: {configuration}
  KubeAuthenticationConfig: {configuration}
  KubeAuthorizerConfig: {name, type, webhook}
  KubeClusterConfig: {clusterName, endpoint}
  KubeControllerManagerConfig: {enabled, image, extraArgs, env, resources: {requests, limits}}
  KubeCoreDNSConfig: {enabled, image}
  KubeCredentialProviderConfig: {configuration}
  KubeEtcdEncryptionConfig: {config}
  KubeExternalManifestConfig: {name, headers, url}
  KubeFlannelCNIConfig: {backendType, backendPort, backendMTU, backendExtraConfig, resources: {requests, limits}, extraArgs, kubeNetworkPoliciesEnabled}
  KubeInlineManifestConfig: {name, manifest}
  KubeNetworkConfig: {dnsDomain, podSubnets, serviceSubnets, nodeCIDRMaskSizeIPv4, nodeCIDRMaskSizeIPv6}
  KubeNodeConfig: {skipNodeRegistration, registerWithFQDN, nodeIP: {validSubnets}, labels, annotations, taints}
  KubePrismConfig: {port, tlsServerName}
  KubeProxyConfig: {enabled, image, mode, config, extraArgs, resources: {requests, limits}}
  KubeSchedulerConfig: {enabled, image, config, extraArgs, env, resources: {requests, limits}}
  KubeServiceAccountConfig: {issuer: {privateKey, issuerURL}, accepted: {publicKeys, issuers, audiences}}
  KubeStaticPodConfig: {name, pod}
  KubeTalosAPIAccessConfig: {allowedRoles, allowedKubernetesNamespaces}
  KubeletConfig: {image, config, extraArgs, clusterDNS, defaultRuntimeSeccompProfileEnabled}
  LVMLogicalVolumeConfig: {name, type, mirrors, stripes, provisioning: {volumeGroup, minSize, maxSize}}
  LVMVolumeGroupConfig: {name, provisioning: {volumeSelector: {match}}}
  RAIDArrayConfig: {name, level, metadata, provisioning: {volumeSelector: {match}}}
  RawVolumeConfig: {name, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options, allowDiscards}}
  ResolverConfig: {nameservers: {address, protocol, tlsServerName}, searchDomains: {domains, disableDefault}, hostDNS: {enabled, forwardKubeDNSToHost, resolveMemberNames}}
  SecurityProfileConfig: {workloadIsolation}
  SwapVolumeConfig: {name, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options, allowDiscards}}
  SysctlConfig: {params}
  SysfsConfig: {params}
  TimeSyncConfig: {enabled, bootTimeout, ntp: {servers, useNTS}, ptp: {devices}}
  UdevRulesConfig: {rules}
  UnattendedInstallConfig: {reboot, installer: {image}, provisioning: {diskSelector: {match}, wipe}}
  UserVolumeConfig: {name, volumeType, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, filesystem: {type, projectQuotaSupport, xfs: {minAllocationGroupSize}}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options, allowDiscards}, mount: {disableAccessTime, secure}, trim: {enabled, interval}, scrub: {enabled, interval}}
  VethConfig: {name, peer: {name, up, mtu, addresses: {address, routePriority}, routes: {destination, gateway, source, metric, mtu, table}, multicast}, up, mtu, addresses: {address, routePriority}, routes: {destination, gateway, source, metric, mtu, table}, multicast}
  VolumeConfig: {name, provisioning: {diskSelector: {match}, grow, minSize, maxSize}, filesystem: {xfs: {minAllocationGroupSize}}, encryption: {provider, keys: {slot, static: {passphrase}, nodeID, kms: {endpoint}, tpm: {options: {pcrs}, checkSecurebootStatusOnEnroll}, lockToState}, cipher, keySize, blockSize, options, allowDiscards}, mount: {secure, disableAccessTime}, trim: {enabled, interval}, scrub: {enabled, interval}}
